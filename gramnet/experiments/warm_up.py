"""Paying for imports and compilation before the clock starts, so that the first run is timed like the others."""

import tempfile
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from gramnet.config import Decision
from gramnet.errors import InputError, TrainingError
from gramnet.runs.plan import Plan
from gramnet.training.fit import fit_classifier
from gramnet.training.job import Job

ROWS = 48


def warm_up(plan: Plan) -> None:
    """One short fit of the same model, on a few of its rows."""
    members = {name: rows[:: len(rows) // ROWS + 1] for name, rows in plan.splits.members.items()}
    training = plan.config.training.model_copy(update={"epochs": 1, "refit": False})
    config = plan.config.model_copy(update={"training": training, "decision": Decision()})
    # So few rows may not satisfy the model's settings. If all rows do not either, the real fit will say so.
    with tempfile.TemporaryDirectory() as scratch, suppress(InputError, TrainingError):
        fit_classifier(config, replace(plan.splits, members=members), Job(training, checkpoints=Path(scratch)))
