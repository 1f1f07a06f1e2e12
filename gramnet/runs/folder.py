"""A run's folder: choosing it, holding it against other runs, and checking that a resumed run is the same run."""

import itertools
import json
import re
import shutil
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from gramnet.config import Config, dump_config
from gramnet.data.stored import SUPERSEDED
from gramnet.errors import InputError
from gramnet.folder import MANIFEST
from gramnet.runtime.atomic import write_text

_OURS = re.compile(r"config\.yaml|metrics\.json|model|test|checkpoint|events\.out\.tfevents\..*|\..*\.partial")
_LOCK = ".lock"
# These may change when a run resumes. The rows are checked by their content, wherever they lie.
_FREE = re.compile(r"data\.(source|cache)|training\.(device|precision|checkpoint_seconds|patience)")


def default_folder(config: Config, kind: str = "") -> Path:
    """A new folder under runs/, named for the data and the model."""
    source = config.data.source
    data = Path(source.replace(":", "/")).name.partition(".")[0] if isinstance(source, str) else ""
    stem = f"{re.sub(r'[^A-Za-z0-9_-]+', '_', data).strip('_-') or 'data'}-{kind or config.model.name}"
    names = (Path("runs", stem if number == 1 else f"{stem}-{number}") for number in itertools.count(1))
    return next(path for path in names if not path.is_file() and not RunFolder(path).entries())


class RunFolder:
    def __init__(self, path: Path) -> None:
        self.path, self.checkpoints = path, path / "checkpoint"
        self.config, self.identity = path / "config.yaml", self.checkpoints / "run.json"
        self.lock = FileLock(path / _LOCK, timeout=0)

    def entries(self) -> list[Path]:
        """What the folder holds, apart from the lock and from what a run that was killed at its very start left."""
        found = self.path.iterdir() if self.path.is_dir() else ()
        begun = any(self.checkpoints.glob("[!.]*"))
        return [
            e for e in found if e.name != _LOCK and not e.name.endswith(".partial") and (begun or e != self.checkpoints)
        ]

    def check_free(self, resume: bool, overwrite: bool) -> None:
        """Quick, so that it can be asked before the data is read."""
        if self.path.exists() and not self.path.is_dir():
            raise InputError(f"{self.path} is a file. A run is a folder; choose another --out.")
        if not self.entries():
            return
        if not ((self.path / "model" / MANIFEST).exists() or self.identity.exists()):
            raise InputError(f"{self.path} holds files that are not a run's. Choose a new or empty folder with --out.")
        if not (resume or overwrite):
            raise InputError(
                f"{self.path} holds a run. Pass --resume to go on with it, --overwrite to replace it, or another --out."
            )

    def claim(self, resume: bool, overwrite: bool) -> None:
        """The system lets go of the lock when the process ends, however it ends."""
        self.path.mkdir(parents=True, exist_ok=True)
        try:
            self.lock.acquire()
        except Timeout:
            raise InputError(f"Another run is using {self.path}. Wait for it, or choose another --out.") from None
        self.check_free(resume, overwrite)
        for draft in list(self.path.rglob(".*.partial")):
            draft.unlink()

    def begin(self, config: Config, fingerprint: dict[str, str], resume: bool) -> str | None:
        """Record what this run is, or check that it is the run that was here. May return a note for the user."""
        now, note, seconds = dict(_flat(config.model_dump(mode="json"))), None, 0.0
        if resume and self.identity.exists():
            before, seconds = json.loads(self.identity.read_bytes()), self.seconds_spent()
            changed = [
                key
                for key in before["settings"] | now
                if before["settings"].get(key) != now.get(key) and not _FREE.fullmatch(key)
            ]
            problems = [
                f"{key} was {before['settings'].get(key)} and is now {now.get(key)}"
                for key in changed
                if key != "training.epochs"
            ]
            problems += [
                f"the {part} changed" for part, digest in fingerprint.items() if before["data"].get(part) != digest
            ]
            if problems:
                raise InputError(
                    f"Cannot resume {self.path}: {'; '.join(problems[:6])}. Undo that, "
                    "or start a new run with another --out."
                )
            if changed and config.training.schedule == "linear":
                note = "training.epochs changed, and with it the whole linear schedule, so the networks start again."
            # A refit lasts as many epochs as the first fit chose, which both of these settings bear on.
            stale = changed or before["settings"].get("training.patience") != config.training.patience
            for path in self.checkpoints.glob("*.pt" if note else "*refit.pt") if stale else ():
                path.unlink()
        elif resume and (self.path / "metrics.json").exists():
            raise InputError(f"{self.path} is finished, and has no checkpoint. Pass --overwrite to train it again.")
        else:
            # An old model and its scores stay until the new ones replace them.
            self._clear(keep=("config.yaml", "model", "test", "metrics.json"))
        self.checkpoints.mkdir(exist_ok=True)
        write_text(self.identity, json.dumps({"settings": now, "data": fingerprint, "seconds": seconds}))
        if (self.path / "model" / MANIFEST).exists():
            (self.path / SUPERSEDED).touch()
        write_text(self.config, dump_config(config))
        return note

    def seconds_spent(self) -> float:
        """On training, before this resume. An attempt that was killed outright could not record its own."""
        return json.loads(self.identity.read_bytes()).get("seconds", 0.0)

    def spend(self, seconds: float) -> None:
        with suppress(OSError):  # a full disk has an error of its own to report
            write_text(self.identity, json.dumps(json.loads(self.identity.read_bytes()) | {"seconds": seconds}))

    def abandon(self) -> None:
        """After bad input, and before any work was done: leave nothing in the way of the corrected command."""
        if (
            self.identity.exists()
            and list(self.checkpoints.iterdir()) == [self.identity]
            and not (self.path / "model").exists()
        ):
            self._clear(keep=())

    def _clear(self, keep: tuple[str, ...]) -> None:
        for entry in self.entries():
            if _OURS.fullmatch(entry.name) and entry.name not in keep:
                shutil.rmtree(entry) if entry.is_dir() and not entry.is_symlink() else entry.unlink()


def _flat(node: Any, key: str = "") -> Iterator[tuple[str, Any]]:
    if isinstance(node, list) and node and isinstance(node[0], dict):
        node = dict(enumerate(node))
    if isinstance(node, dict):
        for name, value in node.items():
            yield from _flat(value, f"{key}.{name}".lstrip("."))
    else:
        yield key, node
