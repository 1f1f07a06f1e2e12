"""The model folder: `model.json` and one safetensors file, written so that a crash never damages what was there."""

import hashlib
import json
import os
import re
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy

from gramnet import limits
from gramnet.errors import InputError
from gramnet.models import Graph
from gramnet.runtime.atomic import begins, head, replacing
from gramnet.runtime.jit import Array
from gramnet.text.hashing import HASH

FORMAT_VERSION = 2
MANIFEST = "model.json"
_PART = re.compile(r"[a-z0-9_]+-[0-9a-f]{16}\.(safetensors|onnx)")  # named by content, so a new save overwrites none
# How gramnet's own files begin. Another tool's file of the same name is never replaced.
_MANIFEST_START = re.compile(rb'(\xef\xbb\xbf)?\s*\{\s*"format_version":\s*\d+,.*"hash":\s*"fnv1a64', re.DOTALL)
IDENTITY_START, METRICS_START = b'{"settings": {"data.', b'{"rows": {"train": '
_REMEDY = "Copy the folder again from where it was saved."


def pack(state: dict[str, Any]) -> dict[str, bytes]:
    """The folder's files, with the manifest last."""
    arrays: dict[str, Array] = {}
    graphs: list[tuple[dict[str, Any], Graph]] = []

    def split(node: Any, path: str) -> Any:
        if isinstance(node, np.ndarray):
            arrays[path] = np.asarray(node, order="C")
            return {"$array": path}
        if isinstance(node, bytes):
            return split(Graph("transformer", lambda *_: node), path)
        if isinstance(node, Graph):
            graphs.append(({}, node))
            return graphs[-1][0]
        if isinstance(node, dict):
            return {key: split(value, f"{path}/{key}") for key, value in node.items()}
        if isinstance(node, list) and node and isinstance(node[0], dict):
            return [split(value, f"{path}/{i}") for i, value in enumerate(node)]
        return node

    manifest = {"format_version": FORMAT_VERSION, "hash": HASH} | split(state, "")
    weights = safetensors.numpy.save(arrays)
    manifest["arrays"] = f"weights-{_digest(weights)}.safetensors"
    files = {manifest["arrays"]: weights}
    for slot, graph in graphs:
        content = graph.build(manifest["arrays"], weights)
        slot["$file"] = f"{graph.name}-{_digest(content)}.onnx"
        files[slot["$file"]] = content
    return files | {MANIFEST: _json(manifest | {"checksum": _checksum(manifest)})}


def is_run(folder: Path) -> bool:
    """Whether gramnet trained in this folder. A finished run may have lost its checkpoints and its test rows."""
    scored, seen = begins(folder / "metrics.json", METRICS_START), (folder / "test/seen.npy").is_file()
    return begins(folder / "checkpoint/run.json", IDENTITY_START) or scored + seen + _holds_model(folder / "model") > 1


def check_not_a_models(path: Path) -> None:
    """For an output whose name the user chose."""
    folder, name = (path := path.resolve()).parent, path.name
    inner = folder.name in ("test", "holdout", "checkpoint") and is_run(folder.parent)
    inner = inner and name in ("labels.json", "seen.json", "run.json")
    if inner or (name == MANIFEST and _holds_model(folder)) or (name == "metrics.json" and is_run(folder)):
        raise InputError(f"{path} is part of a saved model or a run. Write to another file.")


def check_apart_from_runs(folder: Path) -> None:
    """A run's model must stay the one that its scores and test rows describe."""
    inside = any(each.name.lower() == "model" and is_run(each.parent) for each in (folder.absolute(), folder.resolve()))
    if inside or is_run(folder):
        raise InputError(
            f"{folder} holds the original of a run's model, which matches its metrics. Choose another folder."
        )
    if (folder / "model" / MANIFEST).exists():
        raise InputError(
            f"{folder} holds a model in {folder / 'model'}, which would hide this one. Choose another folder."
        )


def check_replaceable(folder: Path) -> None:
    if os.path.lexists(folder) and not folder.is_dir():
        raise InputError(f"{folder} is a file. A model is saved as a folder; choose another path.")
    if os.path.lexists(folder / MANIFEST) and not _holds_model(folder):
        raise InputError(f"{folder} holds a {MANIFEST} that is not gramnet's. Choose another folder.")


def write_folder(folder: Path, files: dict[str, bytes]) -> None:
    check_replaceable(folder)
    folder.mkdir(parents=True, exist_ok=True)
    stale = [path for path in folder.iterdir() if path.name not in files and _is_part(path)]
    for name, content in files.items():
        with replacing(folder / name) as draft:
            draft.write_bytes(content)
    for path in stale:
        path.unlink()


def _holds_model(folder: Path) -> bool:
    start = head(folder / MANIFEST, 400)
    return bool(_MANIFEST_START.match(start)) or (len(start) < 400 and any(map(_is_part, folder.glob("weights-*"))))


def _is_part(path: Path) -> bool:
    """Whether the file is named by its content, as only a model's are."""
    if not (_PART.fullmatch(path.name) and path.is_file()):
        return False
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:16] in path.name


def read_folder(folder: Path) -> dict[str, Any]:
    """The state that was saved. It reads only files directly in the folder, and runs nothing from them."""
    path = folder / MANIFEST
    if _inside(folder, MANIFEST).stat().st_size > limits.MANIFEST_BYTES:
        raise InputError(f"{path} is over the limit of {limits.MANIFEST_BYTES:,} bytes. {_REMEDY}")
    try:
        manifest = json.loads(path.read_bytes().decode("utf-8-sig"))
        version = manifest["format_version"]
    except (ValueError, KeyError, TypeError, RecursionError) as error:
        raise InputError(f"{path} is truncated, or is not a gramnet model ({error}). {_REMEDY}") from None
    if version not in (1, FORMAT_VERSION):
        raise InputError(
            f"{path} has format version {version!r}, and this gramnet reads up to {FORMAT_VERSION}. Upgrade gramnet."
        )
    if manifest.pop("checksum", None) != _checksum(manifest):
        raise InputError(f"{path} was edited or damaged: its checksum does not match. {_REMEDY}")
    arrays = safetensors.numpy.load_file(_verified(folder, manifest["arrays"]))

    def join(node: Any) -> Any:
        if isinstance(node, list) and node and isinstance(node[0], dict):
            return list(map(join, node))
        if not isinstance(node, dict):
            return node
        if "$file" in node:
            return _verified(folder, node["$file"]).read_bytes()
        return arrays[node["$array"]] if "$array" in node else {key: join(value) for key, value in node.items()}

    state = dequantised(join(manifest))
    return state | {"settings": _from_version_1(state["settings"])} if version == 1 else state


def _from_version_1(settings: dict[str, Any]) -> dict[str, Any]:
    """Its models keep the token rules that they were trained with. All else that version 2 adds is optional."""
    if "members" in settings:
        return settings | {"exit_tolerance": 0, "members": list(map(_from_version_1, settings["members"]))}
    return settings | {"token_rules": 1}


def dequantised(node: Any) -> Any:
    """A copy of a state, with each array that was stored as bytes and scales multiplied out."""
    if isinstance(node, list) and node and isinstance(node[0], dict):
        return list(map(dequantised, node))
    if isinstance(node, dict) and "$int8" in node:
        if node["$scale"].ndim != node["$int8"].ndim or node["$scale"].shape[0] not in (1, len(node["$int8"])):
            raise ValueError("an array and its scales differ in shape")
        return node["$int8"] * node["$scale"][..., :1].astype(np.float32)
    return {key: dequantised(value) for key, value in node.items()} if isinstance(node, dict) else node


def _verified(folder: Path, name: str) -> Path:
    if not _PART.fullmatch(name):
        raise InputError(f"{folder / MANIFEST} names {name!r}, which is not one of a model's files. {_REMEDY}")
    path = _inside(folder, name)
    if path.stat().st_size > 8 * limits.WEIGHTS:
        raise InputError(f"{path} is over the limit of {8 * limits.WEIGHTS:,} bytes. {_REMEDY}")
    if not _is_part(path):
        raise InputError(f"{path} is truncated or was edited: its checksum does not match. {_REMEDY}")
    return path


def _inside(folder: Path, name: str) -> Path:
    path = folder / name
    if path.is_symlink() or not path.is_file():
        raise InputError(f"{path} is missing, or is a link to another place. {_REMEDY}")
    return path


def _json(value: Any, sort_keys: bool = False) -> bytes:
    return json.dumps(value, ensure_ascii=False, separators=(",", ":"), sort_keys=sort_keys).encode("utf-8", "replace")


def _checksum(manifest: dict[str, Any]) -> str:
    return _digest(_json(manifest, sort_keys=True))


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:16]
