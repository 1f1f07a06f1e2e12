"""Training several models on one split."""

import json
import time
from collections.abc import Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from gramnet.classifier import load
from gramnet.config import Config, ConfigLike, load_config
from gramnet.errors import InputError
from gramnet.evaluation.comparison import Comparison, Entry, paired_interval, recommend
from gramnet.evaluation.metrics import is_right
from gramnet.experiments.configs import named_configs, slug
from gramnet.experiments.warm_up import warm_up
from gramnet.runs.folder import RunFolder, default_folder
from gramnet.runs.plan import READINGS, prepare_together
from gramnet.runs.run import run
from gramnet.runtime.atomic import check_ours, write_text
from gramnet.runtime.files import pipes_kept
from gramnet.training.progress import Progress

TIMED_SECONDS, TIMED_LOADS = 0.3, 5


@pipes_kept()
def compare(
    source: Any,
    models: Sequence[str],
    overrides: Sequence[str],
    out: Path | None,
    progress: Progress,
    base: ConfigLike = None,
) -> Comparison:
    configs = dict(named := list(named_configs(models, overrides, source, base)))
    if not configs or len({slug(name) for name in configs}) < len(named):
        raise InputError("--models needs one or more models or configs, each with a name of its own.")
    configs = _of_one_split(configs)
    out = out or default_folder(next(iter(configs.values())), "compare")
    check_ours(out / "comparison.json", b'{\n "examples": ')
    for name in configs:
        RunFolder(out / slug(name)).check_free(resume=False, overwrite=False)
    plans = dict(zip(configs, prepare_together(list(configs.values()), progress), strict=True))
    splits = next(iter(plans.values())).splits
    if not (len(splits.validation) and len(splits.members["test"])):
        raise InputError(
            "A comparison needs validation and test rows. Add rows, or raise data.validation_share and data.test_share."
        )
    found = {}
    for name, plan in plans.items():
        progress.show(f"Training {name}")
        warm_up(plan)
        outcome = run(plan.config, out / slug(name), False, False, progress, plan)
        classifier, test = outcome.classifier, plan.splits.whole("test")
        right = is_right(test.targets, classifier.choose(test.texts)[0])
        known, timed = list(test.texts.sample(1 << 17)), list(plan.splits.validation.texts.sample(1 << 20))
        rate = _texts_per_second(out / slug(name), plan.config.training.device, known, timed)
        size = sum(path.stat().st_size for path in (out / slug(name) / "model").iterdir())
        found[name] = replace(outcome, classifier=None), right, rate, size  # type: ignore[arg-type]
    best = max(found, key=lambda name: found[name][0].validation_right.mean())
    entries = [
        Entry(
            model=name,
            run=str(out / slug(name)),
            accuracy=float(right.mean()),
            macro_f1=outcome.metrics["test"]["macro_f1"],
            difference=float(right.mean() - found[best][1].mean()),
            difference_interval=(0.0, 0.0) if name == best else paired_interval(right, found[best][1]),
            validation_accuracy=float(outcome.validation_right.mean()),
            validation_interval=(0.0, 0.0)
            if name == best
            else paired_interval(outcome.validation_right, found[best][0].validation_right),
            training_seconds=outcome.metrics["training_seconds"],
            texts_per_second=rate,
            size_bytes=size,
        )
        for name, (outcome, right, rate, size) in found.items()
    ]
    comparison = Comparison(len(test), len(splits.validation), entries, best, recommend(entries))
    write_text(out / "comparison.json", json.dumps(asdict(comparison), indent=1))
    return comparison


def _of_one_split(configs: dict[str, Config]) -> dict[str, Config]:
    """Each config keeps its own settings, so they must agree on all that decides the rows. One may name the source."""

    def row_settings(config: Config) -> dict[str, Any]:
        holdout = config.decision.holdout_share if config.decision.target_precision else None
        return (
            {f"data.{key}": value for key, value in config.data if key not in READINGS}
            | {f"training.{key}": getattr(config.training, key) for key in ("seed", "class_weights", "init_from")}
            | {"decision.target_precision or holdout_share": holdout}
        )

    named = [config.data.source for config in configs.values() if config.data.source is not None]
    configs = {
        name: load_config(config, data=named[0]) if named and config.data.source is None else config
        for name, config in configs.items()
    }
    (first, wanted), *others = ((name, row_settings(config)) for name, config in configs.items())
    for name, settings in others:
        if key := next(
            (key for key, value in settings.items() if value is not wanted[key] and value != wanted[key]), None
        ):
            raise InputError(
                f"{key} of {name} differs from that of {first}, and compared models share their rows and labels. "
                "Give it once on the command line, or use gramnet benchmark."
            )
    return configs


def _texts_per_second(folder: Path, device: str, known: list[str], texts: list[str]) -> float:
    """On texts that the model has not met, since some keep what they work out. So each timing loads it afresh."""
    times: list[float] = []
    while sum(times) < TIMED_SECONDS and len(times) < TIMED_LOADS:
        classifier = load(folder, device)
        classifier.predict_proba(known)
        started = time.perf_counter()
        classifier.predict_proba(texts)
        times.append(time.perf_counter() - started)
    return len(texts) / min(times)
