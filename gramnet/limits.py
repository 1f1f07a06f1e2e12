"""Sizes past which gramnet refuses its input before allocating for it. docs/scaling.md lists them."""

from gramnet.errors import InputError

TEXT_BYTES = 16 << 20
LINE_CHARACTERS = 128 << 20  # room for the longest text with every character escaped
CLASSES = 10_000
WEIGHTS = 1_000_000_000
CONFIG_BYTES = 1 << 20
MANIFEST_BYTES = 256 << 20


def check_weights(count: int, remedy: str) -> None:
    if count > WEIGHTS:
        raise InputError(f"The model would have {count:,} weights, and the limit is {WEIGHTS:,}. {remedy}")
