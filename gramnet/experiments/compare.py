"""Training several models on one split."""

import json
import time
from collections.abc import Sequence
from dataclasses import asdict, replace
from pathlib import Path

import numpy as np

from gramnet.classifier import Classifier
from gramnet.errors import InputError
from gramnet.evaluation.comparison import Comparison, Entry, paired_interval, recommend
from gramnet.evaluation.metrics import is_right
from gramnet.experiments.configs import named_configs, slug
from gramnet.runs.folder import RunFolder, default_folder
from gramnet.runs.plan import prepare, resolved
from gramnet.runs.run import run
from gramnet.runtime.atomic import write_text
from gramnet.text.texts import Texts
from gramnet.training.progress import Progress

TIMED_SECONDS = 0.3


def compare(
    source: str | None, models: Sequence[str], overrides: Sequence[str], out: Path | None, progress: Progress
) -> Comparison:
    configs = dict(named := list(named_configs(models, overrides, source)))
    if not configs or len({slug(name) for name in configs}) < len(named):
        raise InputError("--models needs one or more models or configs, each with a name of its own.")
    first = next(iter(configs.values()))
    for name, config in configs.items():
        for key in ("class_weights", "init_from"):
            if getattr(config.training, key) != getattr(first.training, key):
                raise InputError(
                    f"training.{key} of {name} differs from that of {next(iter(configs))}, and compared models share "
                    "their rows and labels. Give it once on the command line, or use gramnet benchmark."
                )
    out = out or default_folder(first, "compare")
    for name in configs:
        RunFolder(out / slug(name)).check_free(resume=False, overwrite=False)
    shared = prepare(first, progress)
    splits = shared.splits
    if not (len(splits.validation) and len(splits.members["test"])):
        raise InputError(
            "A comparison needs validation and test rows. Add rows, or raise data.validation_share and data.test_share."
        )
    test, timed = splits.whole("test"), list(splits.validation.texts.sample(1 << 20))
    found = {}
    for name, config in configs.items():
        progress.show(f"Training {name}")
        config = config.model_copy(update={"data": shared.config.data, "decision": first.decision})
        outcome = run(config, out / slug(name), False, False, progress, resolved(replace(shared, config=config)))
        classifier = outcome.classifier
        right = is_right(
            test.targets, classifier.decide(classifier.probabilities(Texts(test.texts.utf8, test.texts.users)))[0]
        )
        size = sum(path.stat().st_size for path in (out / slug(name) / "model").iterdir())
        found[name] = replace(outcome, classifier=None), right, _texts_per_second(classifier, timed), size  # type: ignore[arg-type]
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


def _texts_per_second(classifier: Classifier, texts: list[str]) -> float:
    """The best of a few calls, after one that warms the model up."""
    classifier.predict_proba(texts)
    times: list[float] = []
    while sum(times) < TIMED_SECONDS:
        started = time.perf_counter()
        classifier.predict_proba(texts)
        times.append(time.perf_counter() - started)
    return len(texts) / float(np.min(times))
