"""The models and configs that `compare` and `benchmark` are given by name."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from gramnet.config import Config, ConfigLike, load_config
from gramnet.config.loading import read_yaml
from gramnet.errors import InputError


def named_configs(
    names: Sequence[str], overrides: Sequence[str], data: Any, base: ConfigLike = None
) -> Iterator[tuple[str, Config]]:
    """Each name is a model, a config file, or a table whose `rows` each hold a config file and overrides.

    A model starts from the `base` config.
    """
    base = None if base is None else load_config(base)
    for name in names:
        if not re.search(r"[./]", name):
            yield name, load_config(base, overrides, data=data, model=name)
        elif not isinstance(rows := (tree := read_yaml(Path(name))).get("rows"), dict):
            yield Path(name).stem, load_config(tree, overrides, data=data, place=name)
        else:
            for row, words in rows.items():
                if not (isinstance(words, list) and words and all(isinstance(word, str) for word in words)):
                    raise InputError(
                        f"In {name}: the row '{row}' should be a list: a config file, then key=value overrides."
                    )
                yield row, load_config(Path(name).parent / words[0], [*words[1:], *overrides], data=data)


def slug(name: str) -> str:
    return re.sub(r"[^\w-]+", "_", name).strip("_") or "run"
