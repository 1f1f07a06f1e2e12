"""A file's rows, with a prediction and a confidence added to each."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any

from gramnet.classifier import Classifier
from gramnet.config import Data, load_config
from gramnet.data.columns import texts_of
from gramnet.data.table import Note, Shares, Table
from gramnet.errors import InputError
from gramnet.runtime.threads import ahead

ADDED = ("prediction", "confidence")


def data_settings(classifier: Classifier, source: Any, overrides: Iterable[str]) -> Data:
    """The layout that the classifier was trained on, applied to another source."""
    overrides = list(overrides)
    if other := next((each for each in overrides if "=" in each and not each.startswith("data.")), None):
        raise InputError(f"'{other}' cannot change a trained model. Only data.* settings apply here.")
    return load_config({"data": classifier.layout.model_dump()}, overrides, data=source).data


def with_predictions(classifier: Classifier, tables: Iterable[Table], data: Data, note: Note) -> Iterator[Table]:
    for table, texts in ahead((table, texts_of(table, data)) for table in tables):
        chosen, confidence = classifier.decide(classifier.probabilities(texts))
        header = list(table.header)
        for name in ADDED:
            if name in header:
                kept = f"{name}_input"
                while kept in header:
                    kept += "_input"
                note(f"{table.origin} already has a column '{name}'. It is kept as '{kept}'.")
                header[header.index(name)] = kept
        columns = [*table.columns, classifier.name(chosen, confidence), Shares(confidence.round(6).tolist())]
        types = {name: kind for name, kind in table.types.items() if name not in ADDED}
        objects = table.objects if header == table.header else None
        yield replace(table, header=[*header, *ADDED], columns=columns, types=types, objects=objects)
