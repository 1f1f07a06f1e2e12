"""Encoding all texts once, in chunks, and keeping the ids on disk for later runs where `data.cache` asks."""

import hashlib
import json
from pathlib import Path

import numpy as np

from gramnet.config.fields import Section
from gramnet.config.models import Tokenizing
from gramnet.runtime.atomic import replacing
from gramnet.runtime.jit import Array
from gramnet.runtime.ragged import Ragged, Spool, offsets_of
from gramnet.text.encoders import Encoder, encode
from gramnet.text.hashing import HASH
from gramnet.text.texts import Texts

_ENCODING_SETTINGS = {*Tokenizing.model_fields, "max_tokens", "alphabet", "length", "reverse"}


def encode_all(encoder: Encoder, settings: Section, texts: Texts, cache: str | None = None) -> Ragged:
    if cache is None:
        return _encode(encoder, texts, None)
    recipe = [HASH, settings.model_dump(include=_ENCODING_SETTINGS), encoder.state(), texts.digest()]
    path = Path(cache, hashlib.sha256(json.dumps(recipe).encode()).hexdigest() + ".ids")
    if (found := _read(path, len(texts), encoder.size)) is not None:
        return found
    ids = _encode(encoder, texts, cache)
    path.parent.mkdir(parents=True, exist_ok=True)
    with replacing(path) as draft, draft.open("wb") as file:  # the rows' lengths, then their ids
        file.write(ids.lengths.astype(np.int32).data)
        for part in ids.slices(1 << 22):
            file.write(ids.take(part).flat().data)
            ids.release()
    return ids


def _encode(encoder: Encoder, texts: Texts, folder: str | None) -> Ragged:
    def packed(chunk: Texts) -> tuple[Array, Array]:
        ids = encode(encoder, chunk)
        return ids.flat(), ids.lengths

    spool = Spool(np.int32, folder)
    for values, lengths in texts.map(packed):
        spool.add(values, lengths)
    return spool.finish()


def _read(path: Path, rows: int, size: int) -> Ragged | None:
    """The cached ids, unless the file is missing or damaged."""
    if not (rows and path.is_file() and path.stat().st_size >= 4 * rows):
        return None
    offsets = rows + offsets_of(np.fromfile(path, np.uint32, rows))
    if path.stat().st_size != 4 * offsets[-1]:
        return None
    with path.open("rb") as file:
        ids = Ragged.mapped(file, np.int32, offsets)
    for part in ids.slices(1 << 22):
        if ids.take(part).flat().view(np.uint32).max(initial=0) >= size:
            return None
        ids.release()
    return ids
