"""The errors that gramnet raises. Each message gives the place, the value and the remedy."""

import difflib
import importlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from types import ModuleType


class InputError(ValueError):
    """A config, file, text or model folder that cannot be used as given."""


class TrainingError(RuntimeError):
    """Training began and could not finish."""


def suggest(word: str, options: Iterable[str]) -> str:
    """A sentence that names the option nearest to `word`, or all options when none is near."""
    options = list(options)
    if near := difflib.get_close_matches(word.lower(), options, n=1):
        return f"Did you mean '{near[0]}'?"
    return f"Choose from: {listing(options, 40)}."


def listing(values: Iterable[object], most: int = 8) -> str:
    """Quoted values for a message, cut short where there are many or they are long."""
    shown = [repr(v if len(v) <= 60 else v[:57] + "...") for v in map(str, values)]
    more = f" and {len(shown) - most:,} more" if len(shown) > most else ""
    return ", ".join(shown[:most]) + more


def first_line(error: Exception) -> str:
    return (str(error).strip() or repr(error)).splitlines()[0]


@contextmanager
def undamaged(subject: object, remedy: str) -> Iterator[None]:
    """Around the reading of one of gramnet's own files, which fails in many ways once it is truncated or edited."""
    try:
        yield
    except (InputError, MemoryError):
        raise
    except Exception as error:
        raise InputError(f"{subject} is damaged ({' '.join(str(error).split())[:300]}). {remedy}") from None


def require(module: str, extra: str) -> ModuleType:
    """Import an optional library, or say how to install it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise InputError(
            f"This needs gramnet's '{extra}' extra. "
            f'Run: pip install "gramnet[{extra}]", or in its source folder: pip install ".[{extra}]"'
        ) from error
