"""Fast text classification. Each name is imported when first used, so that `import gramnet` costs nothing."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from gramnet.api import benchmark, compare, explain, export, inspect, predict
    from gramnet.classifier import Classifier, load
    from gramnet.config import Config
    from gramnet.errors import InputError, TrainingError
    from gramnet.evaluation.evaluate import evaluate
    from gramnet.models.registry import network
    from gramnet.runs.run import train
    from gramnet.sklearn.estimator import TextClassifier
    from gramnet.sklearn.vectorizer import NgramVectorizer

__version__ = "0.1.0"
__all__ = [
    "Classifier",
    "Config",
    "InputError",
    "NgramVectorizer",
    "TextClassifier",
    "TrainingError",
    "benchmark",
    "compare",
    "evaluate",
    "explain",
    "export",
    "inspect",
    "load",
    "network",
    "predict",
    "train",
]

_HOMES = {
    "Classifier": "classifier",
    "Config": "config",
    "InputError": "errors",
    "NgramVectorizer": "sklearn.vectorizer",
    "TextClassifier": "sklearn.estimator",
    "TrainingError": "errors",
    "evaluate": "evaluation.evaluate",
    "load": "classifier",
    "network": "models.registry",
    "train": "runs.run",
} | dict.fromkeys(("benchmark", "compare", "explain", "export", "inspect", "predict"), "api")


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'gramnet' has no attribute '{name}'")
    return getattr(importlib.import_module(f"gramnet.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
