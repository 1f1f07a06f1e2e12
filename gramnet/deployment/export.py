"""Exporting a classifier, and checking the result before it is kept."""

import os
import re
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

from gramnet.classifier import Classifier, as_classifier, load
from gramnet.config import ConfigLike
from gramnet.data.stored import StoredRows
from gramnet.data.table import Note
from gramnet.deployment.compress import quantised
from gramnet.deployment.recalibration import Recalibration
from gramnet.errors import InputError, TrainingError
from gramnet.evaluation.evaluate import evaluate
from gramnet.evaluation.metrics import Evaluation
from gramnet.folder import MANIFEST, check_apart_from_runs, check_replaceable, dequantised, pack, write_folder
from gramnet.models import State
from gramnet.text.texts import Texts

TOLERANCE = 1e-4
_UNITS = {"": 1, "k": 10**3, "m": 10**6, "g": 10**9, "ki": 2**10, "mi": 2**20, "gi": 2**30}
_AWKWARD = [
    "",
    " ",
    "ok",
    "\U0001f44d",
    "qzxv wvkj",
    "\u597d\u5dee",
    "a\nb\r\nc\u2028d",
    "!!! :)",
    "late parcel " * 700,
]


@dataclass(frozen=True)
class Exported:
    size: int
    difference: float  # the largest, between the probabilities of the folder and of the model that it was made from
    before: Evaluation | None = None  # of a compressed model, on its run's test rows
    after: Evaluation | None = None


def parse_size(text: str) -> int:
    if not (found := re.fullmatch(r"\s*(\d{1,15}(?:\.\d+)?)\s*([kmg]i?)?b?\s*", text.lower())):
        raise InputError(f"--max-size is '{text}', which is not a size. Write it as 2MB, 500KB or 1.5GB.")
    return int(float(found[1]) * _UNITS[found[2] or ""])


def export(
    source: Classifier | str | os.PathLike[str],
    out: Path,
    max_size: int | None = None,
    data: Any = None,
    overrides: Sequence[str] = (),
    note: Note = lambda message: None,
    config: ConfigLike = None,
) -> Exported:
    """`data` and its `overrides` name labelled rows, to calibrate a compressed model on."""
    home = None if isinstance(source, Classifier) else Path(source).expanduser().resolve()
    if home and out.resolve() in (home, (home / "model").resolve()):
        raise InputError(f"{out} holds the original of this model. Export to another folder.")
    check_apart_from_runs(out)
    check_replaceable(out)
    if out.is_dir() and any(out.iterdir()) and not (out / MANIFEST).exists():
        raise InputError(f"{out} holds other files. Export to a new or empty folder.")
    if max_size is None and (data is not None or overrides or config):
        raise InputError("--data and settings serve only --max-size. Without it, the export is the model as it is.")
    reference = original = as_classifier(source, "cpu")
    if max_size is None:
        files = _files(original, original.state())
    else:
        reference, files = _fitting(original, max_size, Recalibration(original, data, overrides, note, config), note)
    with tempfile.TemporaryDirectory() as scratch:
        write_folder(Path(scratch), files)
        difference = _difference(reference, Path(scratch), files)
    if not difference <= TOLERANCE:
        raise TrainingError(
            f"The export differs from its model by {difference:.2g}, more than {TOLERANCE}. Nothing was written."
        )
    write_folder(out, files)
    result = Exported(sum(map(len, files.values())), difference)
    if reference is original or not (original.run and StoredRows(original.run).exists()):
        return result
    return replace(result, before=evaluate(original), after=evaluate(replace(reference, run=original.run)))


def _files(classifier: Classifier, state: State) -> dict[str, bytes]:
    return pack(state | {"model": classifier.model.with_graphs(state["model"], "/model")})


def _fitting(
    original: Classifier, max_size: int, recalibrate: Recalibration, note: Note
) -> tuple[Classifier, dict[str, bytes]]:
    """The compressed classifier and its files. What does not shrink is unknown at first, so the budget is corrected."""
    budget, haste = float(max_size), 1.0
    while True:
        small = replace(original, model=original.model.shrunk(budget))
        state = small.state()
        state["model"] = quantised(state["model"])
        if (size := sum(map(len, _files(small, state).values()))) <= max_size:
            reference, account = recalibrate(Classifier.restore(dequantised(state), "cpu"))
            files = _files(small, reference.state() | {"model": state["model"]})
            if (size := sum(map(len, files.values()))) <= max_size:
                note(account)
                return reference, files
        if budget < 1:
            raise InputError(
                f"This model cannot be made smaller than {size:,} bytes, and --max-size is {max_size:,}. Raise it."
            )
        budget, haste = budget * (0.995 * max_size / size) ** haste, haste * 1.5


def _difference(reference: Classifier, folder: Path, files: dict[str, bytes]) -> float:
    """From raw text, through `load` and also through each graph as another program would open it."""
    words = reference.model.known_words() or ["the", "of", "a", "to"]
    strings = [*_AWKWARD, *(" ".join(words[:length]) for length in (1, 2, 5, 33, 150))]
    if reference.run and StoredRows(reference.run).exists():
        strings += islice(StoredRows(reference.run).read(reference.labels, reference.multilabel).rows.texts, 32)
    exported, expected = load(folder, "cpu"), reference.predict_proba(strings)
    found = [exported.predict_proba(strings), np.concatenate([exported.predict_proba([text]) for text in strings])]
    differences = [np.abs(each - expected).max() for each in found]
    graphs = [folder / name for name in files if name.endswith(".onnx")]
    differences += reference.model.graph_differences(graphs, Texts.of(strings))
    return float(np.max(differences))
