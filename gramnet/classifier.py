"""The trained object: predict, save and load."""

import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from safetensors import SafetensorError

from gramnet import limits
from gramnet.config import Config
from gramnet.config.sections import Layout
from gramnet.data.columns import user_blocks
from gramnet.errors import InputError
from gramnet.folder import MANIFEST, pack, read_folder, write_folder
from gramnet.models import Model, State, restore_model, shaped
from gramnet.runtime.jit import Array
from gramnet.runtime.threads import in_threads
from gramnet.text.texts import Texts

BLOCK_BYTES = 4 << 20  # texts are scored this much at a time, which bounds the memory for their tokens
BLOCK_ROWS = 16_384
CALIBRATED_CELLS = 1 << 16  # to a thread at a time
Prediction = str | list[str] | None


@dataclass(eq=False)
class Classifier:
    """A model, its label names, and the calibration and thresholds fitted for it. Several threads may call it."""

    model: Model = field(repr=False)
    labels: list[str]
    layout: Layout = field(default_factory=Layout, repr=False)
    temperature: float = 1.0
    offsets: Array | None = field(default=None, repr=False)  # multi-label: [labels] added to the logits
    thresholds: Array | None = field(default=None, repr=False)  # multi-label: [labels] the probability that says yes
    abstain_below: float | None = None
    users: Array | None = field(default=None, repr=False)  # the hashed ids that have weights of their own
    run: Path | None = None  # the run folder that it came from, if any

    @property
    def multilabel(self) -> bool:
        return self.thresholds is not None

    def predict(self, texts: Iterable[str], users: Iterable[Any] | None = None) -> list[Prediction]:
        """A label for each text: a list of labels for multi-label data, and None where the model abstains."""
        return self.name(*self.decide(self.predict_proba(texts, users)))

    def predict_proba(self, texts: Iterable[str], users: Iterable[Any] | None = None) -> Array:
        """[texts, labels] probabilities, in the order of `labels`."""
        blocks = user_blocks(texts, users, self.layout.escaped_newlines, BLOCK_ROWS)
        return np.concatenate([self.probabilities(block) for block in blocks])

    def probabilities(self, texts: Texts) -> Array:
        return self.calibrated(self.scores(texts))

    def scores(self, texts: Texts) -> Array:
        if not len(texts):
            return np.empty((0, len(self.labels)), np.float32)
        if texts.users is not None:  # a new user's n-grams would only collide with other people's
            texts = Texts(texts.utf8, None if self.users is None else texts.users * np.isin(texts.users, self.users))
        return np.concatenate([self.model.scores(block) for block in texts.pieces(BLOCK_BYTES)])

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
        chosen = probabilities >= self.thresholds
        return chosen, np.where(chosen, probabilities, 1 - probabilities).prod(1)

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
            "users": self.users,
            "model": self.model.state(),
        }

    def save(self, folder: str | os.PathLike[str]) -> None:
        """Write a folder that needs nothing else to predict. It replaces a model that was saved there."""
        path = Path(folder)
        if (path / "model" / MANIFEST).exists():
            raise InputError(f"{path} is a run folder, whose model matches its metrics. Save to another folder.")
        write_folder(path, pack(self.state()))

    @classmethod
    def restore(cls, state: State, device: str = "auto") -> "Classifier":
        labels = [str(label) for label in state["labels"]]
        if not 0 < len(labels) <= limits.CLASSES or not state["temperature"] > 0:
            raise ValueError(f"it has {len(labels):,} labels and the temperature {state['temperature']}")
        settings = Config.model_validate({"model": state["settings"]}).model
        offsets, thresholds = (
            None if state[key] is None else shaped(state[key], len(labels)) for key in ("offsets", "thresholds")
        )
        model = restore_model(settings, state["model"], len(labels), device)
        fitted = state["temperature"], offsets, thresholds, state["abstain_below"], state.get("users")
        return cls(model, labels, Layout(**state["layout"]), *fitted)


def load(folder: str | os.PathLike[str], device: str = "auto") -> Classifier:
    """Open a run, its `model` folder, a saved classifier or an exported one."""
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
    except InputError:
        raise
    except (ValueError, KeyError, TypeError, AttributeError, IndexError, SafetensorError) as error:
        problem = " ".join(str(error).split())[:300]
        raise InputError(f"{model} is not a valid model ({problem}). Copy it again from where it was saved.") from None
    classifier.run = path if is_run else None
    return classifier
