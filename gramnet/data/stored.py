"""A run's own copy of its test and holdout rows, which still serve when the data has moved or changed."""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from gramnet.data.rows import Rows
from gramnet.errors import undamaged
from gramnet.runtime.atomic import check_ours, head, replacing, write_text
from gramnet.runtime.jit import Array
from gramnet.runtime.ragged import Ragged, offsets_of
from gramnet.text.cells import Cells
from gramnet.text.hashing import copy_keys
from gramnet.text.texts import Texts

SUPERSEDED = "checkpoint/superseded"  # stands in a run while a new model is being trained in place of its own
_FILES = ("labels.json", "rows.npz", "texts.bin")  # the first is written last, and marks the copy as whole


@dataclass(frozen=True)
class KeptRows:
    rows: Rows
    labels: list[str]
    benchmark: str | None = None  # the name of the benchmark, if the run trained on all of it

    def batches(self, size: int) -> Iterator[Rows]:
        for part in self.rows.texts.utf8.slices(size):
            yield self.rows.take(part)
            self.rows.texts.utf8.release()


class StoredRows:
    def __init__(self, run: Path, split: str = "test") -> None:
        self.folder = run / split

    def exists(self) -> bool:
        return (self.folder / "labels.json").exists()

    def check_ours(self) -> None:
        check_ours(self.folder / "labels.json", b'{"labels": [')
        if len(start := head(self.folder / "rows.npz", 100)) == 100 and b"lengths.npy" not in start:
            check_ours(self.folder / "rows.npz", b"lengths.npy")

    def write(self, kept: KeptRows) -> None:
        """In place of any earlier rows, even where there are no new ones."""
        for name in _FILES:
            (self.folder / name).unlink(missing_ok=True)
        if not len(kept.rows):
            return
        self.folder.mkdir(exist_ok=True)
        texts = kept.rows.texts
        with (self.folder / "texts.bin").open("wb") as file:
            for batch in kept.batches(1 << 22):
                file.write(batch.texts.utf8.flat().data)
            file.write(b"\n")  # an empty file cannot be mapped
        more = {"users": texts.users, "weights": kept.rows.weights}
        more = {name: values for name, values in more.items() if values is not None}
        np.savez(self.folder / "rows.npz", lengths=texts.utf8.lengths, targets=kept.rows.targets, **more)  # type: ignore[arg-type]
        write_text(self.folder / "labels.json", json.dumps({"labels": kept.labels, "benchmark": kept.benchmark}))

    def read(self, labels: list[str], multilabel: bool) -> KeptRows:
        """For a model with these labels. Everything that a kernel or an index will trust is checked."""
        with undamaged(self.folder, "Pass its rows again with --data."):
            about = json.loads((self.folder / "labels.json").read_bytes())
            with np.load(self.folder / "rows.npz") as arrays, (self.folder / "texts.bin").open("rb") as file:
                lengths, targets, users, weights = map(arrays.get, ("lengths", "targets", "users", "weights"))
                utf8 = Ragged.mapped(file, np.uint8, offsets_of(lengths))
            names, size = about["labels"], len(utf8.values) - 1
            if names[: len(labels)] != labels or set(map(type, names)) != {str}:
                raise ValueError("their labels are not the model's")
            if lengths.dtype != np.int64 or not 0 <= lengths.min() <= lengths.max() <= size == utf8.ends[-1]:
                raise ValueError("texts.bin has another size")
            if multilabel:
                fits = (targets.dtype, targets.shape) == (bool, (len(utf8), len(names)))
            else:
                fits = (targets.dtype, targets.shape) == (np.int32, (len(utf8),))
                fits = fits and 0 <= targets.min() <= targets.max() < len(names)
            fits = fits and (users is None or (users.dtype, users.shape) == (np.uint64, (len(utf8),)))
            if not (fits and (weights is None or (weights.shape == (len(utf8),) and (weights >= 0).all()))):
                raise ValueError("rows.npz does not fit them")
            for part in utf8.slices(1 << 22):
                list(Cells(utf8.take(part)))  # each text must be whole UTF-8
                utf8.release()
            benchmark = about["benchmark"]
            return KeptRows(
                Rows(Texts(utf8, users), targets, weights, multilabel=multilabel), names, benchmark and str(benchmark)
            )


@dataclass(frozen=True)
class Seen:
    """The texts that fitted or chose anything in a run, as the sorted keys of their copies."""

    keys: Array
    rules: int = 2

    def holds(self, texts: Texts) -> Array:
        """[texts] whether each is a copy of one of them."""
        if not (len(self.keys) and len(texts)):
            return np.zeros(len(texts), bool)
        keys = copy_keys(texts, self.rules)
        return self.keys.take(np.searchsorted(self.keys, keys), mode="clip") == keys

    def write(self, run: Path) -> None:
        (run / "test").mkdir(exist_ok=True)
        with replacing(run / "test/seen.npy") as draft, draft.open("wb") as file:
            np.save(file, self.keys)
        write_text(run / "test/seen.json", json.dumps({"token_rules": self.rules}))

    @classmethod
    def of(cls, run: Path | None) -> "Seen | None":
        if run is None or not (path := run / "test/seen.npy").exists():
            return None
        with undamaged(path, "Delete it to go on without knowing which rows the run trained on."):
            about = path.with_suffix(".json")  # format version 1 has none
            keys, rules = np.load(path), json.loads(about.read_bytes())["token_rules"] if about.exists() else 1
            if (keys.dtype, keys.ndim) != (np.uint64, 1) or (keys[1:] < keys[:-1]).any() or rules not in (1, 2):
                raise ValueError("it is not a sorted list of hashes")
            return cls(keys, int(rules))
