"""A run's own copy of its test rows, so that `evaluate RUN` still works when the data has moved or changed."""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from gramnet.data.rows import Rows
from gramnet.errors import InputError
from gramnet.runtime.jit import Array
from gramnet.runtime.ragged import Ragged, offsets_of
from gramnet.text.texts import Texts

SUPERSEDED = "checkpoint/superseded"  # stands in a run while a new model is being trained in place of its own


@dataclass(frozen=True)
class TestRows:
    rows: Rows
    labels: list[str]
    benchmark: str | None  # the name of the benchmark, if the run trained on all of it

    def batches(self, size: int) -> Iterator[Rows]:
        for part in self.rows.texts.utf8.slices(size):
            yield self.rows.take(part)
            self.rows.texts.utf8.release()


class StoredTest:
    def __init__(self, run: Path) -> None:
        self.folder = run / "test"

    def exists(self) -> bool:
        return (self.folder / "labels.json").exists()

    def write(self, test: TestRows, seen_keys: Array) -> None:
        self.folder.mkdir(exist_ok=True)
        (self.folder / "labels.json").unlink(missing_ok=True)  # written last, it marks the copy as whole
        np.save(self.folder / "seen.npy", seen_keys)
        if not len(test.rows):
            return
        texts = test.rows.texts
        with (self.folder / "texts.bin").open("wb") as file:
            for batch in test.batches(1 << 22):
                file.write(batch.texts.utf8.flat().data)
            file.write(b"\n")  # an empty file cannot be mapped
        users = {} if texts.users is None else {"users": texts.users}
        np.savez(self.folder / "rows.npz", lengths=texts.utf8.lengths, targets=test.rows.targets, **users)  # type: ignore[arg-type]
        (self.folder / "labels.json").write_text(json.dumps({"labels": test.labels, "benchmark": test.benchmark}))

    def read(self) -> TestRows:
        try:
            with np.load(self.folder / "rows.npz") as arrays, (self.folder / "texts.bin").open("rb") as file:
                utf8 = Ragged.mapped(file, np.uint8, offsets_of(arrays["lengths"]))
                rows = Rows(Texts(utf8, arrays.get("users")), arrays["targets"])
            if utf8.lengths.min() < 0 or utf8.ends[-1] + 1 != len(utf8.values):
                raise ValueError("texts.bin has another size")
            for part in utf8.slices(1 << 22):
                utf8.take(part).flat().tobytes().decode()
                utf8.release()
            return TestRows(rows, **json.loads((self.folder / "labels.json").read_bytes()))
        except Exception as error:  # a damaged archive fails in many ways
            raise InputError(
                f"The test rows in {self.folder} are damaged ({error}). Pass them again with --data."
            ) from None

    def seen_keys(self) -> Array | None:
        """The sorted copy keys of the rows that the run fitted on."""
        path = self.folder / "seen.npy"
        return np.load(path) if path.exists() else None
