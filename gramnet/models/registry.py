"""`@gramnet.network`: how every network, built in or not, becomes a kind of model."""

import importlib
import importlib.util
import inspect
import re
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any, Literal, TypeVar

from pydantic import Field, create_model

from gramnet.config.kinds import MODELS, register
from gramnet.config.models import NetworkSettings, VocabularySettings
from gramnet.errors import InputError

N = TypeVar("N", bound=type)
PLUGINS: list[Path] = []  # the files that have been loaded, for worker processes to load too
_MODULES: dict[str, Any] = {}


def network(name: str) -> Callable[[N], N]:
    """Make a torch module a model of this name.

    Its constructor takes the number of ids and the number of classes. Its keyword arguments with defaults become its
    settings, beside those of the tokenizer and the vocabulary. Its `forward` maps [batch, length] int64 ids, padded on
    the right with 0, to [batch, classes] logits. A subclass of a built-in network has that network's settings.
    """
    if not (isinstance(name, str) and re.fullmatch(r"\w+", name, re.ASCII)):
        raise InputError(f'{name!r} is no name for a network. Write one word, as in @gramnet.network("gru").')

    def bind(module: N) -> N:
        known = MODELS.get(name)
        if known is None or issubclass(known, _Derived):  # a notebook's cell may be run again
            module.kind = register(_kind_of(module, name))  # type: ignore[attr-defined]
        elif getattr(known, "home", None) == module.__module__:
            module.kind = known  # type: ignore[attr-defined]
        else:
            raise InputError(f"'{name}' is one of gramnet's own models. Give {module.__name__} another name.")
        _MODULES[name] = module
        return module

    return bind


def build(settings: NetworkSettings, ids: int, classes: int) -> Any:
    """The torch module, with fresh weights."""
    if settings.home:
        importlib.import_module(settings.home)
    if (module := _MODULES.get(settings.name)) is None:
        raise InputError(
            f"The model is a '{settings.name}' network, whose code gramnet does not have. "
            "Pass --plugin FILE.py, or in Python import it first. An export runs without it."
        )
    parameters = inspect.signature(module).parameters
    given = {key: value for key, value in settings if key in list(parameters)[2:]}
    passes_on = any(each.kind is each.VAR_KEYWORD for each in parameters.values()) and hasattr(
        module.__mro__[1], "kind"
    )
    given |= {"settings": settings} if "settings" in parameters or passes_on else {}
    return module(ids, classes, **given)


def load_plugin(path: Path) -> None:
    """Run a file of the user's, which registers its networks."""
    spec = importlib.util.spec_from_file_location(f"gramnet_plugin_{path.stem}", path)
    if not (path.is_file() and spec and spec.loader):
        raise InputError(f"{path}: no such Python file. --plugin takes a .py file that uses @gramnet.network.")
    sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(sys.modules[spec.name])
    PLUGINS.append(path.resolve())


class _Derived(NetworkSettings):
    """Settings that were read off a constructor."""

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickled through its module, whose import registers it again."""
        return _settings_of, (_MODULES[self.name], dict(self))

    def paper_row(self, thesaurus: bool) -> str | None:
        return None


def _settings_of(module: Any, values: dict[str, Any]) -> NetworkSettings:
    return module.kind(**values)


def _kind_of(module: type, name: str) -> Any:
    base = getattr(module, "kind", VocabularySettings)
    fields: dict[str, Any] = {"name": (Literal[name], name)}
    for key, parameter in list(inspect.signature(module, eval_str=True).parameters.items())[2:]:
        if key == "settings" or parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
            continue
        default, hint = parameter.default, parameter.annotation
        if (
            default is parameter.empty
            or key in ("name", "training")
            or (hasattr(base, key) and key not in base.model_fields)
        ):
            problem = "has no default" if default is parameter.empty else "has a name that gramnet uses"
            raise InputError(
                f"The argument '{key}' of {module.__name__} {problem}, so it cannot be a setting. Change that."
            )
        # YAML's values arrive as text, so a setting needs a type to be read as.
        fields[key] = (hint if hint is not parameter.empty else _type_of(default), default)
    kind = create_model(
        f"{module.__name__}Settings", __base__=base if issubclass(base, _Derived) else (_Derived, base), **fields
    )
    kind.home = None
    return kind


def _type_of(default: Any) -> Any:
    if isinstance(default, tuple | list) and default:
        return list[type(default[0])] if isinstance(default, list) else tuple[type(default[0]), ...]  # type: ignore[misc]
    return Annotated[int | float | str | None, Field(union_mode="left_to_right")] if default is None else type(default)
