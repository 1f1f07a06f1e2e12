"""YAML files, dicts and `key=value` overrides to a checked Config, and back to YAML."""

import io
import json
import os
import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, TypeVar

import yaml
from pydantic import BaseModel, ValidationError

from gramnet import limits
from gramnet.config.blends import BlendSettings
from gramnet.config.fields import as_text
from gramnet.config.kinds import MODELS
from gramnet.config.reuse import reopen
from gramnet.config.sections import Config, Training
from gramnet.errors import InputError, listing, suggest

ConfigLike = str | os.PathLike[str] | Mapping[str, Any] | Config | None
Overrides = Iterable[str] | Mapping[str, Any]  # "key=value" words, or values by key
S = TypeVar("S", bound=BaseModel)


class _Loader(yaml.SafeLoader):
    """Leaves scalars as text for the schema to convert, so that `no`, `off` and `007` stay as typed."""

    yaml_implicit_resolvers: dict[Any, Any] = {}

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        seen = set()
        for key, _ in node.value:
            if isinstance(key, yaml.ScalarNode):
                if key.value in seen:
                    raise yaml.MarkedYAMLError(None, None, f"the key '{key.value}' is set twice", key.start_mark)
                seen.add(key.value)
        return super().construct_mapping(node, deep)

    def compose_node(self, parent: yaml.Node | None, index: Any) -> Any:
        if self.check_event(yaml.AliasEvent):  # a few nested aliases can stand for billions of values
            raise yaml.MarkedYAMLError(None, None, "write the value out, not as an alias", self.peek_event().start_mark)
        return super().compose_node(parent, index)


_Loader.add_implicit_resolver("tag:yaml.org,2002:null", re.compile(r"^(?:~|null|)$"), ["~", "n", ""])


def load_config(
    config: ConfigLike = None,
    overrides: Overrides = (),
    *,
    data: Any = None,
    model: str | None = None,
    place: str = "the config",
) -> Config:
    """`config` with its data source and model replaced where given, and then each `key=value` applied."""
    words = [overrides] if isinstance(overrides, str) else overrides
    settings = [("model.name", model)] * (model is not None)
    settings += words.items() if isinstance(words, Mapping) else map(_setting, words)
    if isinstance(config, str | os.PathLike):
        place, config = os.fspath(config), read_yaml(Path(config))
        reopen(config, dict(settings))
    tree = _plain({} if config is None else config)
    if not isinstance(tree, dict) or (place == "the config" and _is_data(tree)):
        raise InputError(
            f"A config is a path, a dict of sections or a Config, and this {type(config).__name__} looks like data. "
            "Pass data by name, as in gramnet.train(data=table)."
        )
    tree = {key: value for key, value in tree.items() if value is not None}
    if isinstance(tree.get("model"), str):
        tree["model"] = {"name": tree["model"]}
    if data is not None:
        _assign(tree, "data.source", data)
    for key, value in settings:
        _assign(tree, key, _plain(value, key.rpartition(".")[2]))
    return validate(Config, tree, place)


def as_words(overrides: Overrides) -> list[str]:
    if not isinstance(overrides, Mapping):
        return [overrides] if isinstance(overrides, str) else list(overrides)
    spelled = {key: as_text(value) for key, value in overrides.items()}
    return [
        f"{key}={value if isinstance(value, str) else json.dumps(value, default=str)}" for key, value in spelled.items()
    ]


def dump_config(config: Config) -> str:
    return yaml.safe_dump(config.model_dump(mode="json"), sort_keys=False, allow_unicode=True)


def validate(kind: type[S], values: Any, place: str) -> S:
    try:
        return kind.model_validate(values)
    except ValidationError as error:
        raise InputError(f"In {place}: {_explain(kind, error.errors()[0])}") from None


def read_yaml(path: Path) -> dict[str, Any]:
    if not path.exists() or path.is_dir():
        raise InputError(f"{path}: no such file. Give a YAML config, or pass data with --data.")
    with path.open("rb") as file:
        content = file.read(limits.CONFIG_BYTES + 1)
    if len(content) > limits.CONFIG_BYTES:
        raise InputError(
            f"{path} is over {limits.CONFIG_BYTES:,} bytes, too large for a config. Pass data with --data."
        )
    try:
        (stream := io.BytesIO(content)).name = str(path)  # for the parser's messages
        tree = yaml.load(stream, _Loader)
    except (yaml.YAMLError, RecursionError) as error:
        hint = " It holds no-break spaces; make them plain ones." if "\u00a0".encode() in content else ""
        raise InputError(f"{path} is not valid YAML: {' '.join(str(error).split())}.{hint}") from None
    if not isinstance(tree, dict | None):
        raise InputError(f"{path} has no sections such as 'data:' and 'model:'. If it is data, pass it with --data.")
    return tree or {}


def _is_data(tree: dict[str, Any]) -> bool:
    """A dict of columns or of splits."""
    sized = (hasattr(value, "__len__") and not isinstance(value, str | dict) for value in tree.values())
    return bool(tree) and not tree.keys() & Config.model_fields.keys() and all(sized)


def _plain(value: Any, key: str = "") -> Any:
    """A copy made of dicts and lists, which overrides may edit. A data source in memory is left alone."""
    if key == "source":
        return value
    if isinstance(value, BaseModel):
        value = {name: getattr(value, name) for name in type(value).model_fields}
    if isinstance(value, Mapping):
        return {name: _plain(item, name) for name, item in value.items()}
    return [_plain(item) for item in value] if isinstance(value, list | tuple) else value


def _setting(word: str) -> tuple[str, Any]:
    key, equals, value = word.partition("=")
    if not equals:
        raise InputError(f"'{word}' is not a setting. Write key=value, such as training.epochs=3.")
    return key.strip(), _scalar(value)


def _scalar(text: str) -> Any:
    """Lists, mappings and null are read as YAML. Anything else is the text as typed."""
    if not (text.startswith(("[", "{")) or text in ("null", "")):
        return text
    try:
        return yaml.load(text, _Loader)
    except yaml.YAMLError:
        raise InputError(
            f"Cannot read the value {text!r}. Write a list as [a,b] and a mapping as '{{a: 1}}'."
        ) from None


def _assign(tree: dict[str, Any], key: str, value: Any) -> None:
    if key in ("model", "model.name") and isinstance(value, str):
        # Another model starts from its own defaults: the old one's settings do not apply to it.
        old = tree["model"] if isinstance(tree.get("model"), dict) else {}
        tree["model"] = (old if old.get("name", value) == value else {}) | {"name": value}
        return
    *parents, last = key.split(".")
    node: Any = tree
    try:
        for part in parents:
            slot: Any = int(part) if isinstance(node, list) else part
            if isinstance(node, dict) and node.get(part) is None:
                node[part] = _plain(BlendSettings().children) if part == "members" else {}
            if isinstance(node, list) and isinstance(node[slot], str):
                node[slot] = {"name": node[slot]}
            node = node[slot]
        node[int(last) if isinstance(node, list) else last] = value
    except (ValueError, IndexError, TypeError):
        raise InputError(f"Cannot set '{key}': the config has no such section or list entry.") from None


def _explain(root: type[BaseModel], error: Any) -> str:
    section, path = root, []
    for part in error["loc"]:
        field = section.model_fields.get(part)
        if part in MODELS and field is None:
            section = MODELS[part]
        elif field or isinstance(part, int) or error["type"] == "extra_forbidden":
            path.append(str(part))
            if part == "training":  # a model's own is held as a dict
                section = Training
            elif field and isinstance(field.annotation, type) and issubclass(field.annotation, BaseModel):
                section = field.annotation
    key = ".".join(path)
    if error["type"] == "extra_forbidden":
        return f"unknown key '{key}'. {_nearest_key(section, path)}"
    if error["type"] == "unknown_model":
        if (name := error["input"] if isinstance(error["input"], str) else error["input"]["name"]) is None:
            return f"{key}.name is empty. Choose from: {listing(MODELS)}."
        return (
            f"'{name}' is no model, at {key}.name. {suggest(str(name), MODELS)}"
            + " For a network of your own, pass --plugin FILE.py."
        )
    problem = error["msg"].removeprefix("Value error, ").replace("Input should", "it should")
    if error["type"] == "model_type":
        problem = f"it should hold keys, such as {key}.{next(iter(section.model_fields))}"
    if isinstance(error["input"], dict):
        return f"{key}: {problem}." if key else f"{problem}."
    return f"{key} is {listing([error['input']])}, but {problem}."


def _nearest_key(section: type[BaseModel], path: list[str]) -> str:
    name, prefix = path[-1], "".join(f"{part}." for part in path[:-1])
    owners = [model for model, kind in MODELS.items() if name in kind.model_fields]
    if issubclass(section, BlendSettings) and owners:
        return (
            f"A blend passes no such key on: set {name} for each member, as in {prefix}members.0.{name}, "
            f"or choose a model such as {owners[0]}."
        )
    if section in (Config, *MODELS.values()) or prefix:
        for title, field in Config.model_fields.items():
            kinds = MODELS.values() if title == "model" else [field.annotation]
            elsewhere = title not in path[:-1]
            if elsewhere and any(kind and name in kind.model_fields for kind in kinds):
                return f"Did you mean '{title}.{name}'?"
    return suggest(name, section.model_fields).replace("mean '", f"mean '{prefix}")
