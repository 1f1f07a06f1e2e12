"""A compressed model's scores are not its original's, so its temperature and its bound are fitted again."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from gramnet.classifier import Classifier
from gramnet.config import ConfigLike, Decision, load_config
from gramnet.data.rows import Rows
from gramnet.data.stored import SUPERSEDED, Seen, StoredRows
from gramnet.data.table import Note
from gramnet.errors import InputError
from gramnet.evaluation.calibration import calibrate
from gramnet.evaluation.decision import with_abstention
from gramnet.evaluation.evaluate import Assessment, read_rows
from gramnet.evaluation.predictions import data_settings
from gramnet.runtime.ragged import Spool
from gramnet.text.hashing import copy_keys
from gramnet.text.texts import Texts

CALIBRATING = 4  # with a bound, one row in this many calibrates, and the others back the bound


class Recalibration:
    """Finds its rows and its target when it is made, so that an export that must be refused is refused at once."""

    def __init__(
        self, original: Classifier, source: Any, overrides: Sequence[str], note: Note, config: ConfigLike
    ) -> None:
        self.decision = _decision(original, [word for word in overrides if word.startswith("decision.")])
        self.rows = _rows(
            original, source, [word for word in overrides if not word.startswith("decision.")], note, config
        )
        if self.rows is None and self.decision:
            raise InputError(
                "This model's precision bound would not hold once it is compressed, and there are no rows to fit it "
                "again on. Pass labelled rows that it has not trained on with --data, or export without --max-size."
            )

    def __call__(self, classifier: Classifier) -> tuple[Classifier, str]:
        """The classifier, and an account of it for the user."""
        if (rows := self.rows) is None:
            return (
                classifier,
                "The confidences keep the original's calibration. To fit it again, pass new rows with --data.",
            )
        # Copies share a key, and so a job.
        calibrating = copy_keys(rows.texts) % (CALIBRATING if self.decision else 1) == 0
        guide = _known(rows.take(calibrating), len(classifier.labels))
        scores = classifier.scores(guide.texts)
        if len(guide):
            classifier = calibrate(classifier, scores, guide)
        account = f"The compressed model is calibrated again, on {len(guide):,} rows."
        if not self.decision:
            return classifier, account
        classifier, bound = with_abstention(classifier, self.decision, rows.take(~calibrating), scores, guide)
        return classifier, f"{account} {bound}"


def _decision(original: Classifier, overrides: list[str]) -> Decision | None:
    if original.abstain_below is None:
        if overrides:
            raise InputError(f"'{overrides[0]}' cannot change a trained model, and this one has no precision target.")
        return None
    saved, run = original.decision, original.run
    if saved is None and run and (run / "config.yaml").exists() and not (run / SUPERSEDED).exists():
        saved = load_config(run / "config.yaml").decision  # format version 1 keeps it only there
    decision = load_config({"decision": saved}, overrides).decision
    if not decision.target_precision:
        raise InputError(
            "This model has a precision bound, but does not record its target. Give it as decision.target_precision=P, "
            "with new labelled rows as --data, or export without --max-size."
        )
    return decision


def _rows(original: Classifier, source: Any, overrides: list[str], note: Note, config: ConfigLike) -> Rows | None:
    data = data_settings(original, source, overrides, note, config)
    if data.source is None:
        if overrides:
            raise InputError(f"'{overrides[0]}' says how to read rows. Name them with --data.")
        kept = StoredRows(original.run, "holdout") if original.run else None
        return kept.read(original.labels, original.multilabel).rows if kept and kept.exists() else None
    name = data.source if isinstance(data.source, str) else f"the {type(data.source).__name__}"
    reading, seen = Assessment(original), Seen.of(original.run)
    parts = list(read_rows(data, reading))
    if not parts:
        raise InputError(f"{name} has no labelled rows. Check data.label.")
    rows = _joined(parts, len(reading.labels))
    for message in reading.notes:
        note(message)
    if reading.unlabelled:
        note(f"{reading.unlabelled:,} rows of {name} have no label, and are left out.")
    if seen is None:
        note(f"This folder cannot tell which rows it trained on. The result holds only if {name} has none.")
    elif (met := seen.holds(rows.texts)).any():
        note(f"{met.sum():,} rows of {name} are ones that the model trained on, and are left out.")
        rows = rows.take(~met)
    if not len(_known(rows, len(original.labels))):
        raise InputError(f"{name} has no row that is new to the model and has one of its labels. Give others.")
    return rows


def _joined(parts: list[Rows], classes: int) -> Rows:
    spool = Spool(np.uint8)
    for part in parts:
        spool.add(part.texts.utf8.flat(), part.texts.utf8.lengths)
    users = [np.zeros(len(part), np.uint64) if part.texts.users is None else part.texts.users for part in parts]
    targets = [
        np.pad(part.targets, ((0, 0), (0, classes - part.targets.shape[1]))) if part.multilabel else part.targets
        for part in parts
    ]
    return Rows(Texts(spool.finish(), np.concatenate(users)), np.concatenate(targets), multilabel=parts[0].multilabel)


def _known(rows: Rows, classes: int) -> Rows:
    """Without the labels that the model lacks."""
    return replace(rows, targets=rows.targets[:, :classes]) if rows.multilabel else rows.take(rows.targets < classes)
