"""Everything before fitting: reading and splitting the rows, and settling each `auto`."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from gramnet.classifier import Classifier, load
from gramnet.config import Config, Data
from gramnet.config.blends import MANY_ROWS, BlendSettings
from gramnet.config.unused import unused_settings
from gramnet.data.rows import SPLITS, Corpus, read_corpus
from gramnet.data.sources import open_source
from gramnet.data.splits import Splits, split_corpus
from gramnet.data.stored import Seen
from gramnet.errors import InputError
from gramnet.runtime.jit import Array
from gramnet.training.fit import prepared
from gramnet.training.job import Job
from gramnet.training.progress import Progress

READINGS = ("text", "user", "escaped_newlines", "cache")  # the keys of `data` that leave the rows as they are


@dataclass(frozen=True)
class Plan:
    """A run that is ready to start."""

    config: Config
    splits: Splits
    start: Classifier | None = None
    seen_before: Array | None = None  # the copy keys of the rows that `start` was fitted on
    callbacks: Sequence[Any] = ()  # Lightning's, from the user
    loggers: Sequence[Any] = ()

    def job(self, progress: Progress, **more: Any) -> Job:
        start = (self.start.model, self.start.labels) if self.start else None
        more |= {
            "callbacks": self.callbacks,
            "loggers": self.loggers,
            "hyperparameters": self.config.model_dump(mode="json"),
        }
        return Job(self.config.training, progress, cache=self.config.data.cache, start=start, **more)


def prepare(config: Config, progress: Progress) -> Plan:
    """Read and split the data, and settle every `auto` that depends on it."""
    return prepare_together([config], progress)[0]


def prepare_together(configs: Sequence[Config], progress: Progress) -> list[Plan]:
    """Plans that give each row the same job. The configs may differ in `READINGS`, but not in their rows."""
    starts = list(map(_starting_point, configs))
    known, read = starts[0].labels if starts[0] else (), dict[tuple[Any, ...], tuple[Data, Corpus]]()
    for config in configs:
        if (reading := _reading(config)) not in read:
            source = open_source(config.data, progress.note)
            data = source.data
            if isinstance(data.source, str) and os.path.exists(data.source):
                data = data.model_copy(update={"source": os.path.abspath(data.source)})
            read[reading] = data, read_corpus(source, progress.note, known)
    (data, first), *others = read.values()
    if any(not np.array_equal(corpus.rows.targets, first.rows.targets) for _, corpus in others):
        raise InputError(f"The configs' text columns give other rows of {first.name}. Use gramnet benchmark.")
    shared = split_corpus(first, configs[0], progress.note, known, [corpus.keys for _, corpus in others])
    plans = []
    for config, start in zip(configs, starts, strict=True):
        data, corpus = read[_reading(config)]
        splits = replace(shared, rows=replace(shared.rows, texts=corpus.rows.texts), keys=corpus.keys)
        model = start.model.settings.model_copy(update={"training": config.model.training}) if start else config.model
        given = [SPLITS[number] for number in np.flatnonzero(np.bincount(corpus.split)).tolist()]
        config = config.model_copy(
            update={"data": data, "model": prepared(model, splits, config.training, progress.note)}
        )
        for message in unused_settings(config, len(splits.train), given, len(splits.validation) > 0):
            progress.warn(message)
        plan = Plan(_within_max_rows(config, splits, progress), splits, start)
        plans.append(resolved(_continuing(plan, start, progress) if start else plan))
    return plans


def _reading(config: Config) -> tuple[Any, ...]:
    return tuple(getattr(config.data, key) for key in READINGS)


def _within_max_rows(config: Config, splits: Splits, progress: Progress) -> Config:
    if not config.data.max_rows or len(splits.both) <= config.data.max_rows:
        return config
    if any(part.training.get("refit") for part in config.model.parts):
        raise InputError("A member's own training.refit would take its fit past data.max_rows. Drop one of them.")
    if config.training.refit:
        progress.warn("training.refit has no effect: the validation rows would take the fit past data.max_rows.")
    return config.model_copy(update={"training": config.training.model_copy(update={"refit": False})})


def _continuing(plan: Plan, start: Classifier, progress: Progress) -> Plan:
    """Rows that the saved model has met cannot back a bound."""
    splits, seen = plan.splits, Seen.of(start.run)
    if start.multilabel != splits.rows.multilabel:
        raise InputError("training.init_from: one of the model and the new rows is multi-label, and the other is not.")
    if seen is None:
        if plan.config.decision.target_precision:
            raise InputError(
                f"{plan.config.training.init_from} does not say which rows it trained on, so none can back "
                "decision.target_precision. Give training.init_from the whole run folder."
            )
        return plan
    if (met := seen.holds(splits.whole("holdout").texts)).any():
        progress.note(
            f"{met.sum():,} holdout rows are ones that the saved model trained on, and do not back the bound."
        )
        splits = replace(splits, members=splits.members | {"holdout": splits.members["holdout"][~met]})
    return replace(plan, splits=splits, seen_before=seen.keys)


def resolved(plan: Plan) -> Plan:
    """In a blend of several networks, or of members that differ on a refit, `auto` stays for each to settle."""
    config = plan.config.model_copy(update={"model": plan.config.model.resolved(len(plan.splits.train))})
    members = config.model.leaves
    networks = [member for member in members if member.stepped]
    if len(networks) > 1 or any(each.training for each in config.model.parts):
        return replace(plan, config=config)
    training = config.training.resolved((networks or members)[0], len(plan.splits.train), plan.splits.rows.multilabel)
    large = len(plan.splits.train) >= MANY_ROWS
    if config.model.children and networks and (large or not networks[0].training_defaults(1)["refit"]):
        training = training.model_copy(update={"refit": config.training.refit})
    return replace(plan, config=config.model_copy(update={"training": training}))


def _starting_point(config: Config) -> Classifier | None:
    if not config.training.init_from:
        return None
    start = load(config.training.init_from, "cpu")
    saved, asked = start.model.settings, config.model
    if not saved.continues:
        raise InputError(
            "training.init_from continues a single network with no pretrained encoder, and "
            f"{config.training.init_from} is a {saved.name}. Train on the old and new rows together."
        )
    if asked == BlendSettings():  # no model was named
        return start
    defaults = type(asked)(name=asked.name)
    differing = [
        key
        for key, value in asked
        if value != getattr(saved, key, None)
        and key != "training"
        and (key == "name" or value != getattr(defaults, key))
    ]
    if differing:
        key = "name" if "name" in differing else differing[0]
        raise InputError(
            f"training.init_from keeps the saved model's settings, and its model.{key} is {getattr(saved, key)}, "
            f"not {getattr(asked, key)}. Leave that key out."
        )
    return start
