"""A run's folder: choosing it, holding it against other runs, and checking that a resumed run is the same run."""

import itertools
import json
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout
from pydantic import BaseModel, Field

from gramnet.config import Config, dump_config
from gramnet.data.stored import SUPERSEDED, StoredRows
from gramnet.errors import InputError, undamaged
from gramnet.folder import FORMAT_VERSION, IDENTITY_START, MANIFEST, METRICS_START, check_replaceable, is_run
from gramnet.runtime.atomic import DRAFT, begins, check_ours, head, write_text

# What a run writes as it goes. Nothing else in its folder is ever removed.
_CHECKPOINT = re.compile(r"run\.json|superseded|(\d+-\w+\.)*((train|refit|other|gentler)\.(pt|npz)|finished)")
_MEMBER_FILE = re.compile(r"model\.json|weights-[0-9a-f]{16}\.safetensors")
_OUR_EVENTS = b"data.validation_share"  # among the hyperparameters, which come first
_LOCK = ".lock"
# These may change when a run resumes. The rows are checked by their content, wherever they lie.
_FREE = re.compile(r"data\.(source|cache)|training\.(device|precision|checkpoint_seconds|patience|loggers|cuda_graphs)")


def default_folder(config: Config, kind: str = "") -> Path:
    """A new folder under runs/, named for the data and the model."""
    source = config.data.source
    data = Path(source.replace(":", "/")).name.partition(".")[0] if isinstance(source, str) else ""
    stem = f"{re.sub(r'[^A-Za-z0-9_-]+', '_', data).strip('_-') or 'data'}-{kind or config.model.name}"
    names = (Path("runs", stem if number == 1 else f"{stem}-{number}") for number in itertools.count(1))
    return next(path for path in names if not path.is_file() and not RunFolder(path).entries())


class _Identity(BaseModel):
    """checkpoint/run.json"""

    settings: dict[str, Any]
    data: dict[str, str]  # a digest of each split
    seconds: float = Field(0.0, ge=0, allow_inf_nan=False)
    format_version: int = 1


class RunFolder:
    def __init__(self, path: Path) -> None:
        self.path, self.checkpoints = path, path / "checkpoint"
        self.config, self.identity = path / "config.yaml", self.checkpoints / "run.json"
        self.lock = FileLock(path / _LOCK, timeout=0)

    def entries(self) -> list[Path]:
        """What the folder holds, apart from the lock and from what a run that was killed at its very start left."""
        found = self.path.iterdir() if self.path.is_dir() else ()
        begun = any(not DRAFT.fullmatch(path.name) for path in self.checkpoints.glob("*")) or self.checkpoints.is_file()
        return [
            e for e in found if e.name != _LOCK and not DRAFT.fullmatch(e.name) and (begun or e != self.checkpoints)
        ]

    def check_free(self, resume: bool, overwrite: bool) -> None:
        """Quick, so that it can be asked before the data is read."""
        if self.path.exists() and not self.path.is_dir():
            raise InputError(f"{self.path} is a file. A run is a folder; choose another --out.")
        if not self.entries():
            return
        if not is_run(self.path):
            raise InputError(f"{self.path} holds files that are not a run's. Choose a new or empty folder with --out.")
        if not (resume or overwrite):
            raise InputError(
                f"{self.path} holds a run. Pass --resume to go on with it, --overwrite to replace it, or another --out."
            )
        check_replaceable(self.path / "model")
        if b"holdout_share:" not in head(self.config):  # it may have been edited for a resume
            check_ours(self.config, b"data: text: -")
        check_ours(self.path / "metrics.json", METRICS_START)
        for split in ("test", "holdout"):
            StoredRows(self.path, split).check_ours()
        named = [path for path in self.checkpoints.glob("*") if _CHECKPOINT.fullmatch(path.name)]
        if named and not begins(self.identity, IDENTITY_START, or_is_cut=True):
            raise InputError(
                f"{named[0]} is not this run's own, and would be removed. Move it, or choose another --out."
            )

    def claim(self, resume: bool, overwrite: bool) -> None:
        """The system lets go of the lock when the process ends, however it ends."""
        self.path.mkdir(parents=True, exist_ok=True)
        try:
            self.lock.acquire()
        except Timeout:
            raise InputError(f"Another run is using {self.path}. Wait for it, or choose another --out.") from None
        self.check_free(resume, overwrite)
        for pattern in (".*", "model/.*", "test/.*", "holdout/.*", "checkpoint/.*", "checkpoint/*.finished/.*"):
            for draft in list(self.path.glob(pattern)):
                if DRAFT.fullmatch(draft.name):
                    draft.unlink()

    def begin(self, config: Config, fingerprint: dict[str, str], resume: bool) -> str | None:
        """Record what this run is, or check that it is the run that was here. May return a note for the user."""
        now, note, seconds = dict(_flat(config.model_dump(mode="json"))), None, 0.0
        if resume and self.identity.exists():
            note, seconds = self._check_resumed(config, now, fingerprint), self.seconds_spent()
        elif resume and (self.path / "metrics.json").exists():
            raise InputError(f"{self.path} is finished, and has no checkpoint. Pass --overwrite to train it again.")
        else:
            # An old model and its scores stay until the new ones replace them.
            self._clear()
        self.checkpoints.mkdir(exist_ok=True)
        identity = _Identity(settings=now, data=fingerprint, seconds=seconds, format_version=FORMAT_VERSION)
        write_text(self.identity, json.dumps(identity.model_dump()))
        if (self.path / "model" / MANIFEST).exists():
            (self.path / SUPERSEDED).touch()
        write_text(self.config, dump_config(config))
        return note

    def _check_resumed(self, config: Config, now: dict[str, Any], fingerprint: dict[str, str]) -> str | None:
        before = self._identity()
        old, current = before.settings, before.format_version == FORMAT_VERSION
        keys = old | now if current else old.keys() & now.keys()
        changed = [key for key in keys if old.get(key) != now.get(key) and not _FREE.fullmatch(key)]
        problems = [
            f"{key} was {old.get(key)} and is now {now.get(key)}" for key in changed if key != "training.epochs"
        ]
        if current or (self.path / "metrics.json").exists():  # other token rules may cut other splits
            problems += [
                f"the {part} changed" for part, digest in fingerprint.items() if before.data.get(part) != digest
            ]
        if problems:
            raise InputError(
                f"Cannot resume {self.path}: {'; '.join(problems[:6])}. Undo that, "
                "or start a new run with another --out. With no config or settings, --resume takes the run's own."
            )
        if not current:
            self._clear(keep=self.identity)
            return f"{self.path} began in format version {before.format_version}, so its training starts again."
        note = None
        if changed and config.training.schedule == "linear":
            note = "training.epochs changed, and with it the whole linear schedule, so the networks start again."
        # A refit lasts as many epochs as the first fit chose, which both of these settings bear on.
        if changed or old.get("training.patience") != config.training.patience:
            for path in self.checkpoints.glob("*.pt" if note else "*refit.pt"):
                if _CHECKPOINT.fullmatch(path.name):
                    path.unlink()
        return note

    def _identity(self) -> _Identity:
        with undamaged(self.identity, "Pass --overwrite to train the run again."):
            return _Identity.model_validate_json(self.identity.read_bytes())

    def seconds_spent(self) -> float:
        """On training, before this resume. An attempt that was killed outright could not record its own."""
        return self._identity().seconds

    def spend(self, seconds: float) -> None:
        with suppress(OSError):  # a full disk has an error of its own to report
            write_text(self.identity, json.dumps(self._identity().model_dump() | {"seconds": seconds}))

    def abandon(self) -> None:
        """After bad input, and before any work was done: leave nothing in the way of the corrected command."""
        if list(self.checkpoints.glob("*")) == [self.identity] and not (self.path / "model").exists():
            self.config.unlink(missing_ok=True)
            self._clear()

    def clear_checkpoints(self, keep: Path | None = None) -> None:
        # The identity goes last, since it is what shows the others to be gramnet's.
        for entry in sorted(self.checkpoints.glob("*"), key=self.identity.__eq__):
            if _CHECKPOINT.fullmatch(entry.name) and entry != keep:
                for path in list(entry.iterdir()) if entry.is_dir() else [entry]:
                    if path == entry or _MEMBER_FILE.fullmatch(path.name):
                        path.unlink()
                with suppress(OSError):  # it was a file, or holds someone else's
                    entry.rmdir()
        with suppress(OSError):
            self.checkpoints.rmdir()

    def _clear(self, keep: Path | None = None) -> None:
        for path in self.path.glob("events.out.tfevents.*"):
            if _OUR_EVENTS in head(path):
                path.unlink()
        self.clear_checkpoints(keep)


def _flat(node: Any, key: str = "") -> Iterator[tuple[str, Any]]:
    if isinstance(node, list) and node and isinstance(node[0], dict):
        node = dict(enumerate(node))
    if isinstance(node, dict):
        for name, value in node.items():
            yield from _flat(value, f"{key}.{name}".lstrip("."))
    else:
        yield key, node
