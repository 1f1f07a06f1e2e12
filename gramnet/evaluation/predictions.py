"""A file's rows, with a prediction and a confidence added to each."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any

from gramnet.classifier import Classifier
from gramnet.config import ConfigLike, Data, load_config
from gramnet.config.unused import TRAINING_DATA_KEYS
from gramnet.data.columns import texts_of
from gramnet.data.formats.json_rows import with_keys_renamed
from gramnet.data.table import Note, Shares, Table
from gramnet.errors import InputError
from gramnet.runtime.threads import ahead

ADDED = ("prediction", "confidence")


def data_settings(
    classifier: Classifier, source: Any, overrides: Iterable[str], note: Note, config: ConfigLike = None
) -> Data:
    """The layout that the classifier was trained on, for another source. A config's `data` section changes it."""
    overrides = list(overrides)
    if other := next((each for each in overrides if "=" in each and not each.startswith("data.")), None):
        raise InputError(f"'{other}' cannot change a trained model. Only data.* settings apply here.")
    given = load_config(config).data if config is not None else Data()
    reading = {key: value for key, value in given if given.is_set(key) and key not in (*TRAINING_DATA_KEYS, "fold")}
    data = load_config({"data": classifier.layout.model_dump() | reading}, overrides, data=source).data
    for key in filter(data.is_set, TRAINING_DATA_KEYS):
        note(f"data.{key} has no effect here: it applies only to training, and every row is read.")
    if data.user and classifier.users is None:
        note("data.user has no effect: this model has no weights for each user.")
    return data


def with_predictions(classifier: Classifier, tables: Iterable[Table], data: Data, note: Note) -> Iterator[Table]:
    for table, texts in ahead((table, texts_of(table, data)) for table in tables):
        if classifier.users is not None and texts.users is None and len(texts) and table.unit != "number":
            note(f"{table.origin} has no column of users, so all rows get the global model. Name one with data.user.")
        chosen, confidence = classifier.choose(texts)
        renamed = {name: name for name in ADDED if name in table.header}
        for name in renamed:
            while renamed[name] in table.header:
                renamed[name] += "_input"
            note(f"{table.origin} already has a column '{name}'. It is kept as '{renamed[name]}'.")
        if renamed and table.written and table.format == "jsonl":
            table = replace(table, written=with_keys_renamed(table.written, renamed))
        table = replace(table, metadata=None) if renamed else table
        header = [*(renamed.get(name, name) for name in table.header), *ADDED]
        columns = [*table.columns, classifier.name(chosen, confidence), Shares(confidence.round(6).tolist())]
        yield replace(table, header=header, columns=columns, added=len(ADDED))
