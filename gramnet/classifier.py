"""The trained object: predict, save and load."""

import os
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import asdict, dataclass, field
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import BaseModel, ConfigDict, Field

from gramnet import limits
from gramnet.config import Config, Data, Decision
from gramnet.config.models import UnregisteredSettings
from gramnet.config.sections import Layout
from gramnet.data.columns import texts_of, user_blocks
from gramnet.data.sources import is_table, read_object
from gramnet.errors import InputError, listing
from gramnet.folder import MANIFEST, check_apart_from_runs, pack, read_folder, write_folder
from gramnet.label_sets import SetRules
from gramnet.models import Model, State, restore_model, shaped
from gramnet.runtime.jit import Array
from gramnet.runtime.threads import in_threads
from gramnet.text.texts import Texts

BLOCK_BYTES = 4 << 20  # texts are scored this much at a time, which bounds the memory for their tokens
BLOCK_ROWS = 16_384
BLOCK_CELLS = 1 << 22  # texts x labels, which bounds the memory for their scores
CALIBRATED_CELLS = 1 << 16  # to a thread at a time
Prediction = str | list[str] | None


@dataclass(eq=False, repr=False)
class Classifier:
    """A model, its label names, and the calibration and thresholds fitted for it. Several threads may call it."""

    model: Model
    labels: list[str]
    layout: Layout = field(default_factory=Layout)
    temperature: float = 1.0
    offsets: Array | None = None  # multi-label: [labels] added to the logits
    thresholds: Array | None = None  # multi-label: [labels] the probability that says yes
    abstain_below: float | None = None
    users: Array | None = None  # the hashed ids that have weights of their own
    run: Path | None = None  # the run folder that it came from, if any
    set_rules: SetRules = field(default_factory=SetRules)  # multi-label
    decision: Decision | None = None  # the target that `abstain_below` meets

    def __repr__(self) -> str:
        run = f", run='{self.run}'" if self.run else ""
        return f"Classifier({self.model.settings.name}, {len(self.labels):,} labels: {listing(self.labels, 4)}{run})"

    @property
    def multilabel(self) -> bool:
        return self.thresholds is not None

    def predict(self, texts: Iterable[str], users: Iterable[Any] | None = None) -> list[Prediction]:
        """A label for each text: a list of labels for multi-label data, and None where the model abstains.

        Args:
            texts: A text, a sequence of them, or a data frame or dict with the model's own text columns.
            users: For a personalised model, each text's user, or None for no user.
        """
        return [name for block in self._blocks(texts, users) for name in self.name(*self.choose(block))]

    def predict_proba(self, texts: Iterable[str], users: Iterable[Any] | None = None) -> Array:
        """[texts, labels] probabilities, in the order of `labels`."""
        return np.concatenate([self.probabilities(block) for block in self._blocks(texts, users)])

    def _blocks(self, texts: Iterable[str], users: Iterable[Any] | None) -> Iterator[Texts]:
        if is_table(texts):
            if users is not None:
                raise InputError(
                    "A table brings its users in a column of its own. Leave out users=, or pass a list of texts."
                )
            data = Data(**dict(self.layout))
            blocks = (texts_of(table, data) for table in read_object(texts, f"the {type(texts).__name__}"))
            return chain(blocks, [Texts.of([])])
        return user_blocks(texts, users, self.layout.escaped_newlines, BLOCK_ROWS)

    def slices(self, rows: int) -> list[slice]:
        """Runs of rows whose scores take little memory, however many labels there are. There is at least one."""
        step = max(BLOCK_CELLS // len(self.labels), 1)
        return [slice(start, start + step) for start in range(0, rows or 1, step)]

    def choose(self, texts: Texts) -> tuple[Array, Array]:
        """As `decide`, from the texts."""
        parts = self.slices(len(texts))
        if len(parts) == 1:
            return self.decide(self.probabilities(texts))
        chosen, confidence = zip(*(self.decide(self.probabilities(texts.take(part))) for part in parts), strict=True)
        return np.concatenate(chosen), np.concatenate(confidence)

    def probabilities(self, texts: Texts) -> Array:
        return self.calibrated(self.scores(texts))

    def scores(self, texts: Texts, reached: Counter[str] | None = None) -> Array:
        """`reached` counts the texts that reach each member of a blend."""
        if not len(texts):
            return np.empty((0, len(self.labels)), np.float32)
        if texts.users is not None:  # a new user's n-grams would only collide with other people's
            texts = Texts(texts.utf8, None if self.users is None else texts.users * np.isin(texts.users, self.users))
        blocks, counts = zip(*map(self.model.scores_and_reach, texts.pieces(BLOCK_BYTES)), strict=True)
        scores = np.concatenate(blocks)
        if reached is not None:
            for each in counts:
                reached.update(each)
        if not np.isfinite(scores).all():
            raise InputError(
                "The model's scores are NaN or infinite, so its weights are damaged. Copy or train it again."
            )
        return scores

    def calibrated(self, scores: Array) -> Array:
        out, step = np.empty(scores.shape), max(CALIBRATED_CELLS // scores.shape[1], 1)

        def fill(start: int) -> None:
            logits = np.divide(scores[start : start + step], self.temperature, out[start : start + step], dtype=float)
            if self.offsets is not None:
                logits[:] = 0.5 + 0.5 * np.tanh((logits + self.offsets) / 2)  # the sigmoid, without overflow
                return
            logits -= logits.max(1, keepdims=True)
            np.exp(logits, logits)
            logits /= logits.sum(1, keepdims=True)

        list(in_threads(fill, range(0, len(scores), step)))
        return out

    def decide(self, probabilities: Array) -> tuple[Array, Array]:
        """The choices, as class numbers or [texts, labels] booleans, and [texts] the probability that each is right."""
        if self.thresholds is None:
            chosen = probabilities.argmax(1)
            return chosen, probabilities[np.arange(len(chosen)), chosen]
        return self.set_rules.choose(probabilities, self.thresholds)

    def answers(self, confidence: Array) -> Array:
        """[texts] False where the model abstains."""
        return confidence >= (self.abstain_below or 0.0)

    def name(self, chosen: Array, confidence: Array) -> list[Prediction]:
        labels = np.array(self.labels, object)
        names: Sequence[Prediction] = (
            [labels[row].tolist() for row in chosen] if self.multilabel else labels[chosen].tolist()
        )
        return [
            name if answers else None for name, answers in zip(names, self.answers(confidence).tolist(), strict=True)
        ]

    def state(self) -> State:
        return {
            "labels": self.labels,
            "settings": self.model.settings.model_dump(mode="json"),
            "layout": self.layout.model_dump(mode="json"),
            "temperature": self.temperature,
            "offsets": self.offsets,
            "thresholds": self.thresholds,
            "abstain_below": self.abstain_below,
            "decision": self.decision and self.decision.model_dump(mode="json"),
            "set_rules": asdict(self.set_rules),
            "users": self.users,
            "model": self.model.state(),
        }

    def save(self, folder: str | os.PathLike[str]) -> None:
        """Write a folder that needs nothing else to predict. It replaces a model that was saved there."""
        check_apart_from_runs(path := Path(folder).expanduser())
        write_folder(path, pack(self.state()))

    @classmethod
    def restore(cls, state: State, device: str = "auto") -> "Classifier":
        """Raises ValueError, or any other error, where the state is not one that `state` could have given."""
        saved = _Saved.model_validate(state)
        count, users = len(saved.labels), state.get("users")
        offsets, thresholds = (None if state[k] is None else shaped(state[k], count) for k in ("offsets", "thresholds"))
        if (offsets is not None or thresholds is not None) and not np.isfinite(offsets + thresholds).all():  # type: ignore[operator]
            raise ValueError("an offset or a threshold is not a number")
        if len(set(saved.labels)) < count or count < 2 - (offsets is not None):
            raise ValueError("its labels are not two or more different names")
        if users is not None and (users.dtype, users.ndim) != (np.uint64, 1):
            raise ValueError("its users are not a list of hashes")
        model = restore_model(
            Config.model_validate({"model": state["settings"]}, context={"unregistered": UnregisteredSettings}).model,
            state["model"],
            count,
            device,
        )
        return cls(model, offsets=offsets, thresholds=thresholds, users=users, **dict(saved))


class _Saved(BaseModel):
    """A state's plain values."""

    model_config = ConfigDict(allow_inf_nan=False, defer_build=True)

    labels: list[str] = Field(min_length=1, max_length=limits.CLASSES)
    layout: Layout
    temperature: float = Field(gt=1e-100, lt=1e100)
    abstain_below: float | None = Field(ge=0)
    decision: Decision | None = None
    set_rules: SetRules = SetRules()


def as_classifier(model: Classifier | str | os.PathLike[str], device: str = "auto") -> Classifier:
    return model if isinstance(model, Classifier) else load(model, device)


def load(folder: str | os.PathLike[str], device: str = "auto") -> Classifier:
    """Open a trained model.

    Args:
        folder: A run, its `model` folder, a saved classifier or an exported one.
        device: Where networks run: cpu, cuda or mps. `auto` takes the first of the last two that gives right results.
    """
    if device not in ("auto", "cpu", "cuda", "mps"):
        raise InputError(f"The device is '{device}'. Choose from: auto, cpu, cuda, mps.")
    path = Path(folder).expanduser()
    is_run = (path / "model" / MANIFEST).exists()
    model = path / "model" if is_run else path
    if not (model / MANIFEST).exists():
        if (path / "config.yaml").exists():
            raise InputError(f"{path} has no finished model. Go on with: gramnet train --out {path} --resume")
        problem = f"it has no {MANIFEST}" if path.exists() else "no such folder"
        raise InputError(f"{path}: {problem}. Give a run folder, or one that save or export wrote.")
    try:
        classifier = Classifier.restore(read_folder(model), device)
    except (InputError, OSError, MemoryError):
        raise
    except Exception as error:  # an edited folder fails in many ways, and in several libraries
        problem = " ".join(str(error).split())[:300]
        raise InputError(f"{model} is not a valid model ({problem}). Copy it again from where it was saved.") from None
    classifier.run = path if is_run else None
    return classifier
