"""A whole run: from a config to a folder with the model, its metrics and its logs."""

import json
import os
import pickle
import time
from contextlib import closing
from dataclasses import asdict, dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from gramnet.classifier import Classifier, load
from gramnet.config import Config, ConfigLike, Data, load_config
from gramnet.config.loading import Overrides
from gramnet.data.hub import BENCHMARKS
from gramnet.data.stored import SUPERSEDED, KeptRows, Seen, StoredRows
from gramnet.errors import InputError
from gramnet.evaluation.evaluate import Assessment, assess
from gramnet.evaluation.metrics import Evaluation
from gramnet.folder import pack, write_folder
from gramnet.runs.folder import RunFolder, default_folder
from gramnet.runs.launch import launch
from gramnet.runs.plan import Plan, prepare
from gramnet.runtime.atomic import write_text
from gramnet.runtime.files import pipes_kept
from gramnet.training.board import Board
from gramnet.training.fit import fit_classifier
from gramnet.training.progress import LoggedProgress, Progress
from gramnet.training.world import World, joined, launched_world


@dataclass(frozen=True)
class Outcome:
    classifier: Classifier
    test: Evaluation | None
    metrics: dict[str, Any]
    validation_right: Any  # [validation rows] which were predicted rightly, before any refit


def train(
    config: ConfigLike = None,
    overrides: Overrides = (),
    *,
    data: Any = None,
    model: str | None = None,
    out: str | os.PathLike[str] | None = None,
    resume: bool = False,
    overwrite: bool = False,
    callbacks: Any = (),
    logger: Any = (),
) -> Classifier:
    """Train as `gramnet train` does, and return the saved classifier. Its `run` is the folder.

    Args:
        config: A YAML file's path, a dict of sections or a Config.
        overrides: `key=value` words, or a dict of values by key, which change the config.
        data: A path, a benchmark's name, `hf:owner/name`, or a pandas, Polars or `datasets` table.
        model: A model's name, in place of the config's.
        out: The run's folder. By default, a new one under `runs/`.
        resume: Go on from the last checkpoint in `out`.
        overwrite: Replace the run in `out`.
        callbacks: Lightning callbacks, for each network's first fit. A refit has no validation scores to watch.
        logger: A Lightning logger or a list of them, beside those of `training.loggers`.
    """
    settings = request(config, overrides, data, model, out, resume)
    callbacks, loggers = (
        list(each) if isinstance(each, list | tuple) else [each] * bool(each) for each in (callbacks, logger)
    )
    return run(settings, out, resume, overwrite, LoggedProgress(), callbacks=callbacks, loggers=loggers).classifier


def request(config: ConfigLike, overrides: Overrides, data: Any, model: str | None, out: Any, resume: bool) -> Config:
    """The config that was asked for. A resumed run that names none takes its own."""
    if resume and out is None:
        raise InputError("--resume needs the run to go on with. Name it with --out RUN.")
    if resume and config is None and (saved := RunFolder(Path(out)).config).exists():
        config = saved
    return load_config(config, overrides, data=data, model=model)


@pipes_kept()
def run(
    config: Config,
    out: Any,
    resume: bool,
    overwrite: bool,
    progress: Progress,
    plan: Plan | None = None,
    **lightning: Any,
) -> Outcome:
    """`lightning` holds a user's `callbacks` and `loggers`."""
    if resume and overwrite:
        raise InputError("--resume goes on with a run and --overwrite replaces it. Pass one of them.")
    start = config.training.init_from
    if (
        out is not None
        and start
        and Path(start).expanduser().resolve() in map(Path.resolve, (Path(out), Path(out, "model")))
    ):
        raise InputError(f"{out} holds the model that training.init_from reads. Choose another --out.")
    world = launched_world(config.training) or World()
    several = world.size == 1 and config.training.devices * config.training.nodes > 1
    if several and config.training.nodes > 1 and out is None:
        raise InputError("With training.nodes above 1, give --out a folder that every machine can reach.")
    if (
        several and int(os.environ.get("NODE_RANK", 0)) and config.training.nodes > 1
    ):  # the first machine owns the folder
        return _spread(replace(plan or prepare(config, progress), **lightning), Path(out), progress)
    with joined(world, config.training):
        if out is not None:
            world.first(lambda: RunFolder(Path(out)).check_free(resume, overwrite))
        plan = replace(plan or prepare(config, progress), **lightning)
        if any(lightning.values()) and not any(leaf.stepped for leaf in plan.config.model.leaves):
            progress.warn("The callbacks and the logger have no effect: the model has no network.")
        folder = RunFolder(Path(world.first(lambda: out or default_folder(config))))
        try:
            world.first(lambda: folder.claim(resume, overwrite))
            if note := world.first(lambda: folder.begin(plan.config, plan.splits.fingerprint(), resume)):
                progress.note(note)
            progress.run = folder.path
            return _spread(plan, folder.path, progress) if several else execute(plan, folder.path, progress, world)
        except InputError:
            if world.writes and folder.lock.is_locked and not resume:
                folder.abandon()
            raise
        finally:
            folder.lock.release()


def execute(plan: Plan, path: Path, progress: Progress, world: World) -> Outcome:
    """Fit, save, and then score the saved folder, so that `evaluate` is bound to give the same figures."""
    folder, splits = RunFolder(path), plan.splits
    with closing(Board(path if world.writes and "tensorboard" in plan.config.training.loggers else None)) as board:
        board.hyperparameters(plan.config.model_dump(mode="json"))
        job = plan.job(progress, board=board, world=world, checkpoints=folder.checkpoints, folder=path)
        started = time.perf_counter() - (folder.seconds_spent() if world.writes else 0)
        try:
            fitted, scores = fit_classifier(plan.config, splits, job)
        finally:
            seconds = time.perf_counter() - started
            if world.writes:
                folder.spend(seconds)
        validation = Assessment(fitted)
        right = validation.add(splits.validation, scores) if len(scores) else None
        del scores

        def finish() -> tuple[Evaluation | None, dict[str, Any]]:
            write_folder(path / "model", pack(fitted.state()))
            StoredRows(path).write(KeptRows(splits.whole("test"), splits.all_labels, _whole_benchmark(plan)))
            StoredRows(path, "holdout").write(KeptRows(splits.whole("holdout"), splits.all_labels))
            keys = splits.seen_keys()
            Seen(keys if plan.seen_before is None else np.union1d(keys, plan.seen_before)).write(path)
            (path / SUPERSEDED).unlink(missing_ok=True)
            saved.append(load(path, plan.config.training.device))
            scored = assess(saved[0]) if len(splits.members["test"]) else None
            test = scored.result() if scored else None
            if (scored or right is not None) and (verdict := (scored or validation).against_baseline()):
                progress.warn(verdict)
            if advice := plan.config.model.advice(len(splits.train)):
                progress.note(advice)
            if test:
                board.scalars(
                    "test", {name: getattr(test, name) for name in ("accuracy", "macro_f1", "calibration_error")}, 0
                )
            shown = test or (validation.result() if right is not None else None)
            if shown:
                board.confusion(f"{'test' if test else 'validation'}/confusion", shown.confusion, shown.labels)
            metrics = {
                "rows": {name: len(members) for name, members in splits.members.items()},
                "training_seconds": seconds,
                "validation": None if right is None else asdict(validation.result()),
                "test": test and asdict(test),
                "notes": progress.notes,
            }
            write_text(path / "metrics.json", json.dumps(metrics, ensure_ascii=False))
            return test, metrics

        saved: list[Classifier] = []
        test, metrics = world.first(finish)
    return Outcome(saved[0] if saved else load(path, "cpu"), test, metrics, right)


def _spread(plan: Plan, path: Path, progress: Progress) -> Outcome:
    """The workers get the rows that were read here, and not the source."""
    if b"__main__" in pickle.dumps(plan.config.model):
        raise InputError(
            "Other processes cannot import a network from the running script. Put it in a module of its own."
        )
    shared = replace(plan, config=plan.config.model_copy(update={"data": Data(cache=plan.config.data.cache)}))
    return launch(
        plan.config.training, partial(execute, shared, path, Progress()), partial(execute, plan, path, progress)
    )


def _whole_benchmark(plan: Plan) -> str | None:
    source = plan.config.data.source
    benchmark = BENCHMARKS.get(source) if isinstance(source, str) else None
    rows = sum(len(members) for name, members in plan.splits.members.items() if name != "test")
    return source if benchmark and rows == benchmark.train_rows and not plan.config.data.folds else None
