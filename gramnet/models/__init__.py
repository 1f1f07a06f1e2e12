"""The trained models. Each is imported only when it is used, so that a linear model never loads torch."""

import importlib
from types import ModuleType
from typing import Any, Protocol

from gramnet.config.models import AnyModel, Network
from gramnet.runtime.jit import Array
from gramnet.text.texts import Texts

State = dict[str, Any]  # JSON values, with NumPy arrays at any depth


class Model(Protocol):
    @property
    def settings(self) -> Any: ...

    def scores(self, texts: Texts) -> Array:
        """[texts, classes] logits, before calibration. A text's scores never depend on the other texts."""

    def state(self) -> State: ...


def module_of(settings: AnyModel | Network) -> ModuleType:
    """The schema admits only the names in `config.models.MODELS`, so no other module can be asked for."""
    return importlib.import_module(f"{__name__}.{settings.name}")


def restore_model(settings: AnyModel, state: State, classes: int, device: str = "auto") -> Model:
    """Raises ValueError, KeyError or TypeError where the state does not fit the settings."""
    if isinstance(settings, Network):
        from gramnet.models.network import NetworkModel

        return NetworkModel.restore(settings, state, classes, device)
    return module_of(settings).restore(settings, state, classes, device)


def shaped(array: Array, *shape: int) -> Array:
    """A saved array as float32, checked, because kernels do not check their indices. joblib's are read-only."""
    if array.shape != shape:
        raise ValueError(f"an array has the shape {array.shape}, where the settings need {shape}")
    return array.astype("float32", order="C", copy=not array.flags.writeable)
