"""Users' text, made safe to show in a terminal, and results made short enough to."""

import re

_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def brief(result: object, *names: str) -> str:
    """A repr of these fields alone, for a result whose others would fill a notebook's screen."""
    values = {name: getattr(result, name) for name in names}
    shown = (f"{k}={round(v, 4) if isinstance(v, float) else v!r}" for k, v in values.items() if v is not None)
    return f"{type(result).__name__}({', '.join(shown)}, ...)"


def printable(text: str) -> str:
    """With escape codes and other control characters spelled out, in a form that JSON also reads."""
    return _CONTROL.sub(lambda found: f"\\u{ord(found[0]):04x}", text)
