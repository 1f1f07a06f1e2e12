"""Configs x data sets x seeds or folds, as one table beside the published results."""

import hashlib
import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path

import numpy as np

from gramnet.config import Config, dump_config, load_config
from gramnet.data.formats.write import write_file
from gramnet.data.table import Table
from gramnet.errors import InputError, undamaged
from gramnet.evaluation.published import ERRORS, SIZES, family_of, paper_row
from gramnet.experiments.configs import named_configs, slug
from gramnet.experiments.warm_up import warm_up
from gramnet.runs.folder import RunFolder
from gramnet.runs.plan import prepare
from gramnet.runs.run import run
from gramnet.runtime.atomic import check_ours, write_text
from gramnet.runtime.files import TextFile, is_readable, pipes_kept
from gramnet.training.progress import Progress


@dataclass(frozen=True)
class Result:
    data: str
    config: str
    runs: int
    accuracy: float  # the mean over runs
    spread: float | None  # their standard deviation
    macro_f1: float
    seconds: float  # of training, for one run
    published_model: str | None
    published_accuracy: float | None
    comparable: bool  # whether the data is the whole official set, split as in the paper


@dataclass(frozen=True)
class Results:
    rows: list[Result]


@pipes_kept()
def benchmark(
    sources: Sequence[str],
    configs: Sequence[str],
    overrides: Sequence[str],
    seeds: int,
    folds: int | None,
    out: Path,
    progress: Progress,
) -> Results:
    """The table is saved after every row. Finished runs are skipped, and an unfinished one is resumed."""
    overrides = [*overrides, *([f"data.folds={folds}"] if folds else [])]
    cells = [
        (source, *named) for source in sources for named in named_configs(configs, overrides, source)
    ]  # checks them all first
    check_ours(out / "results.json", b'{\n "rows": [')
    check_ours(out / "results.csv", b"data,config,runs,accuracy,")
    results = Results([])
    for source, name, config in cells:
        data = Path(source).name.partition(".")[0] or source
        settings = [
            [f"training.seed={config.training.seed + seed}", f"data.fold={fold}"]
            for seed in range(seeds)
            for fold in range(config.data.folds or 1)
        ]
        runs = [_metrics(load_config(config, each), out / slug(data) / slug(name), progress) for each in settings]
        results.rows.append(_summary(data, name, config, runs))
        write_text(out / "results.json", json.dumps(asdict(results), indent=1))
        columns = [[getattr(row, key) for row in results.rows] for key in Result.__annotations__]
        table = Table("results", list(Result.__annotations__), columns, range(len(results.rows)))
        write_file([table], out / "results.csv")
    return results


def _metrics(config: Config, parent: Path, progress: Progress) -> dict:
    # The folder's name depends on the settings and the files, so a result is never reused for anything else.
    source = Path(config.data.source)
    files = sorted(path for path in (source, *source.rglob("*")) if path.is_file())
    recipe = dump_config(config) + repr([(path.name, path.stat().st_size, path.stat().st_mtime_ns) for path in files])
    if is_readable(source) and not source.is_file():  # a pipe has only its content to go by
        with TextFile(source).binary() as pipe:
            recipe += hashlib.file_digest(pipe, "sha256").hexdigest()  # type: ignore[call-overload]
    folder = (
        parent / f"seed{config.training.seed}-fold{config.data.fold}-{hashlib.sha256(recipe.encode()).hexdigest()[:8]}"
    )
    if (folder / "metrics.json").exists():
        progress.show(f"{folder} is finished.")
    else:
        progress.show(f"Training {folder}")
        progress.notes = []
        warm_up(plan := prepare(config, progress))
        run(config, folder, resume=True, overwrite=False, progress=progress, plan=plan)
        RunFolder(folder).clear_checkpoints()
    with undamaged(folder / "metrics.json", "Delete that run's folder to train it again."):
        metrics = json.loads((folder / "metrics.json").read_bytes())
        if metrics["test"]:
            _summary("", "", config, [metrics])
    if not metrics["test"]:
        raise InputError(f"{config.data.source} has no test rows to score. Raise data.test_share, or pass --folds.")
    return metrics


def _summary(data: str, name: str, config: Config, runs: list[dict]) -> Result:
    accuracies = [each["test"]["accuracy"] for each in runs]
    family, row, rows = family_of(data), paper_row(config), runs[0]["rows"]
    error = ERRORS.get(family or "", {}).get(row or "")
    total, test = sum(rows.values()), rows["test"]
    split = (total, 0) if config.data.folds == 10 else None if config.data.folds else (total - test, test)
    official = SIZES.get(family or "")
    # A given validation split comes on top of the official training rows; one that was cut comes out of them.
    comparable = (
        official is not None and split is not None and official in (split, (split[0] - rows["validation"], split[1]))
    )
    return Result(
        data=data,
        config=name,
        runs=len(runs),
        accuracy=float(np.mean(accuracies)),
        spread=float(np.std(accuracies, ddof=1)) if len(runs) > 1 else None,
        macro_f1=float(np.mean([each["test"]["macro_f1"] for each in runs])),
        seconds=float(np.mean([each["training_seconds"] for each in runs])),
        published_model=row if error else None,
        published_accuracy=round(1 - error, 4) if error else None,
        comparable=comparable,
    )
