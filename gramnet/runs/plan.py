"""Everything before fitting: reading and splitting the rows, and settling each `auto`."""

import os
from dataclasses import dataclass, replace
from typing import Any

from gramnet.classifier import Classifier, load
from gramnet.config import Config
from gramnet.config.models import Blend, Network, leaves, resolve_model
from gramnet.data.rows import read_corpus
from gramnet.data.sources import open_source
from gramnet.data.splits import Splits, split_corpus
from gramnet.errors import InputError
from gramnet.training.job import Job
from gramnet.training.progress import Progress


@dataclass(frozen=True)
class Plan:
    """A run that is ready to start."""

    config: Config
    splits: Splits
    start: Classifier | None = None

    def job(self, progress: Progress, **more: Any) -> Job:
        start = {"start": self.start.model, "start_labels": tuple(self.start.labels)} if self.start else {}
        return Job(self.config.training, progress, cache=self.config.data.cache, **start, **more)  # type: ignore[arg-type]


def prepare(config: Config, progress: Progress) -> Plan:
    """Read and split the data, and settle every `auto` that depends on it."""
    start = _starting_point(config)
    if start:
        config = config.model_copy(update={"model": start.model.settings})
    source = open_source(config.data, progress.note)
    data = source.data
    if isinstance(data.source, str) and os.path.exists(data.source):
        data = data.model_copy(update={"source": os.path.abspath(data.source)})
    config = config.model_copy(update={"data": data})
    splits = split_corpus(read_corpus(source, progress.note), config, progress.note, start.labels if start else ())
    if start and start.multilabel != splits.rows.multilabel:
        raise InputError("training.init_from: one of the model and the new rows is multi-label, and the other is not.")
    return resolved(Plan(config, splits, start))


def resolved(plan: Plan) -> Plan:
    """In a blend of several networks, or of members that differ on a refit, `auto` stays for each to settle."""
    config = plan.config.model_copy(update={"model": resolve_model(plan.config.model, len(plan.splits.train))})
    members = leaves(config.model)
    networks = [member for member in members if isinstance(member, Network)]
    if len(networks) > 1:
        return replace(plan, config=config)
    training = config.training.resolved((networks or members)[0], len(plan.splits.train))
    if len(members) > 1 and networks and not networks[0].auto["refit"]:
        training = training.model_copy(update={"refit": config.training.refit})
    return replace(plan, config=config.model_copy(update={"training": training}))


def _starting_point(config: Config) -> Classifier | None:
    if not config.training.init_from:
        return None
    start = load(config.training.init_from, "cpu")
    saved, asked = start.model.settings, config.model
    if not isinstance(saved, Network):
        raise InputError(
            f"training.init_from continues a single network, and {config.training.init_from} is a {saved.name}. "
            "Train on the old and new rows together."
        )
    if asked == Blend():  # no model was named
        return start
    defaults = type(asked)()
    differing = [
        key
        for key, value in asked
        if value != getattr(saved, key, None) and (key == "name" or value != getattr(defaults, key))
    ]
    if differing:
        key = "name" if "name" in differing else differing[0]
        raise InputError(
            f"training.init_from keeps the saved model's settings, and its model.{key} is {getattr(saved, key)}, "
            f"not {getattr(asked, key)}. Leave that key out."
        )
    return start
