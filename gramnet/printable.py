"""Users' text, made safe to show in a terminal."""

import re

_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def printable(text: str) -> str:
    """With escape codes and other control characters spelled out, in a form that JSON also reads."""
    return _CONTROL.sub(lambda found: f"\\u{ord(found[0]):04x}", text)
