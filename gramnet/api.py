"""A function for each command that needs more than its module's own. Modules are imported when they are called."""

import logging
import os
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from gramnet.classifier import Classifier, Prediction, as_classifier
from gramnet.config import ConfigLike, load_config
from gramnet.config.loading import Overrides, as_words

if TYPE_CHECKING:
    from gramnet.deployment.export import Exported
    from gramnet.evaluation.comparison import Comparison
    from gramnet.evaluation.explain import Explanation, Heaviest
    from gramnet.evaluation.inspection import Inspection
    from gramnet.experiments.benchmark import Results

Location = str | os.PathLike[str]
_note = logging.getLogger("gramnet").warning


def predict(model: Classifier | Location, texts: Any, *, device: str = "auto") -> list[Prediction]:
    """A label for each text, as `Classifier.predict` gives them.

    Args:
        model: A classifier, or the folder of a run, a saved model or an export.
        texts: A sequence of texts, or a data frame or dict with the model's own text columns.
        device: Where a folder's networks run: auto, cpu, cuda or mps.
    """
    return as_classifier(model, device).predict(texts)


def explain(model: Classifier | Location, text: str | None = None, *, device: str = "auto") -> "Explanation | Heaviest":
    """The spans behind one prediction or, with no text, each class's heaviest n-grams.

    Args:
        model: A classifier, or the folder of a run, a saved model or an export.
        text: The text whose prediction to explain.
        device: Where a folder's networks run: auto, cpu, cuda or mps.
    """
    from gramnet.evaluation import explain as explaining

    classifier = as_classifier(model, device)
    return explaining.heaviest(classifier) if text is None else explaining.explain(classifier, text)


def inspect(data: Any = None, overrides: Overrides = (), *, config: ConfigLike = None, ngrams: int = 1) -> "Inspection":
    """What a source holds, and what is wrong with it.

    Args:
        data: A path, a benchmark's name or a table. By default, the config's source.
        overrides: `key=value` words, or a dict of values by key.
        config: A config, as `train` takes it.
        ngrams: The order of the n-grams to list.
    """
    from gramnet.evaluation.inspection import inspect_source

    return inspect_source(load_config(config, overrides, data=data), ngrams, _note)


def compare(
    data: Any = None,
    models: Sequence[Location] | str = ("linear", "mean_vectors", "word_cnn", "blend"),
    overrides: Overrides = (),
    *,
    config: ConfigLike = None,
    out: Location | None = None,
) -> "Comparison":
    """Train several models on one split, and name the cheapest that is good enough.

    Args:
        data: A path, a benchmark's name or a table. By default, the configs' source.
        models: Models' names, or paths of configs.
        overrides: `key=value` words, or a dict of values by key, for every model.
        config: A config, as `train` takes it, that the named models start from.
        out: The folder for the runs. By default, a new one under `runs/`.
    """
    from gramnet.experiments.compare import compare as run
    from gramnet.training.progress import LoggedProgress

    return run(data, _names(models), as_words(overrides), Path(out) if out else None, LoggedProgress(), config)


def benchmark(
    data: Sequence[Location] | str = ("ag_news",),
    configs: Sequence[Location] | str = ("blend",),
    overrides: Overrides = (),
    *,
    seeds: int = 1,
    folds: int | None = None,
    out: Location = "runs/benchmark",
) -> "Results":
    """Run configs on data sets, beside the published results. Finished runs in `out` are reused.

    Args:
        data: Paths, or benchmarks' names.
        configs: Models' names, or paths of configs or of tables of configs.
        overrides: `key=value` words, or a dict of values by key, for every run.
        seeds: How many seeds to average over.
        folds: Cross-validate on all of each source's rows, in this many folds.
        out: The folder for the runs and the table.
    """
    from gramnet.experiments.benchmark import benchmark as run
    from gramnet.training.progress import LoggedProgress

    return run(_names(data), _names(configs), as_words(overrides), seeds, folds, Path(out), LoggedProgress())


def export(
    model: Classifier | Location,
    out: Location,
    *,
    max_size: int | str | None = None,
    data: Any = None,
    overrides: Overrides = (),
) -> "Exported":
    """Write a folder that predicts without torch.

    Args:
        model: A classifier, or the folder of a run or a saved model.
        out: The folder to write.
        max_size: Compress until the folder fits in this many bytes, or a size such as "2MB".
        data: New labelled rows, to calibrate the compressed model on.
        overrides: `data.*` settings for reading those rows.
    """
    from gramnet.deployment.export import export as run
    from gramnet.deployment.export import parse_size

    size = parse_size(max_size) if isinstance(max_size, str) else max_size
    return run(model, Path(out).expanduser(), size, data, as_words(overrides), _note)


def _names(given: Sequence[Location] | Location) -> list[str]:
    names = given.split(",") if isinstance(given, str) else [given] if isinstance(given, os.PathLike) else given
    return [os.fspath(name).strip() for name in names if name]
