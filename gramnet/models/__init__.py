"""The trained models. Each is imported only when it is used, so that a linear model never loads torch."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from pkgutil import resolve_name
from typing import Any

import numpy as np

from gramnet.config.kinds import ModelSettings
from gramnet.errors import InputError
from gramnet.runtime.jit import Array
from gramnet.text.texts import Texts

State = dict[str, Any]  # JSON values, with NumPy arrays, and ONNX files as bytes, at any depth


class Graph:
    """Stands in a state for an ONNX file. `build` gets the name and bytes of the weights file, to point into."""

    def __init__(self, name: str, build: Callable[[str, bytes], bytes]) -> None:
        self.name, self.build = name, build


class Model(ABC):
    """All that the rest of gramnet knows of a trained model."""

    settings: Any

    @abstractmethod
    def scores(self, texts: Texts) -> Array:
        """[texts, classes] logits, before calibration. A text's scores never depend on the other texts."""

    def scores_and_reach(self, texts: Texts) -> tuple[Array, dict[str, int]]:
        """The scores, and how many of the texts reached each of its members, if it has any."""
        return self.scores(texts), {}

    @abstractmethod
    def state(self) -> State: ...

    @property
    def children(self) -> Sequence["Model"]:
        return ()

    def heaviest_ngrams(self) -> list[list[tuple[str, float]]]:
        """For each class, if the model has such a thing."""
        return next(filter(None, (child.heaviest_ngrams() for child in self.children)), [])

    def cut_short(self, texts: Texts) -> Array:
        """[texts] whether some part of the model does not read each to its end."""
        return np.any([np.zeros(len(texts), bool), *(child.cut_short(texts) for child in self.children)], axis=0)

    def known_words(self) -> list[str]:
        """Commonest first, if the model keeps their spellings."""
        return next(filter(None, (child.known_words() for child in self.children)), [])

    def shrunk(self, budget: float) -> "Model":
        """A model whose state takes about `budget` bytes once it is quantised."""
        raise InputError(
            "--max-size compresses linear, word_cnn with its own tokenizer, and blends of them, "
            f"and this is {self.settings.name}. Export without it."
        )

    def with_graphs(self, state: State, path: str) -> State:
        """This model's state, which will stand at `path` in a folder, with all that it needs to run without torch."""
        return state

    def graph_differences(self, graphs: list[Any], texts: Texts) -> list[float]:
        """How far each of its graphs is from it. They are taken, as files, from the front of the list."""
        return [found for child in self.children for found in child.graph_differences(graphs, texts)]


def restore_model(settings: ModelSettings, state: State, classes: int, device: str = "auto") -> Model:
    """Raises ValueError, or any other error, where the state does not fit the settings."""
    return resolve_name(settings.restorer)(settings, state, classes, device)


def shaped(array: Array, *shape: int) -> Array:
    """A saved array as float32, checked, because kernels do not check their indices. joblib's are read-only."""
    if array.shape != shape:
        raise ValueError(f"an array has the shape {array.shape}, where the settings need {shape}")
    return array.astype("float32", order="C", copy=not array.flags.writeable)
