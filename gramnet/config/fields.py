"""The base class and the field types that the settings share."""

import os
from typing import Annotated, Any

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field


class Section(BaseModel):
    model_config = ConfigDict(
        frozen=True, extra="forbid", coerce_numbers_to_str=True, allow_inf_nan=False, defer_build=True
    )

    def is_set(self, key: str) -> bool:
        """To something other than its default. A run's `config.yaml` spells the defaults out too."""
        default = type(self).model_fields[key].get_default(call_default_factory=True, validated_data=dict(self))
        return getattr(self, key) != default


def _as_list(value: Any) -> Any:
    return [value] if isinstance(value, str | int) else value


def _as_range(value: Any) -> Any:
    """`3` means orders 1 to 3, and `0` means none."""
    if isinstance(value, str | int):
        return None if str(value) == "0" else (1, value)
    return value


def _rising(value: tuple[int, int] | None) -> tuple[int, int] | None:
    if value and value[0] > value[1]:
        raise ValueError("write the lowest order first")
    return value


def as_text(value: Any) -> Any:
    return os.fspath(value) if isinstance(value, os.PathLike) else value


OneOrMore = BeforeValidator(_as_list)
Auto = BeforeValidator(lambda value: None if isinstance(value, str) and value == "auto" else value)

Count = Annotated[int, Field(ge=1)]
Size = Annotated[int, Field(ge=1, le=65_536)]
Width = Annotated[int, Field(ge=1, le=256)]
Positive = Annotated[float, Field(gt=0)]
NonNegative = Annotated[float, Field(ge=0)]
Share = Annotated[float, Field(ge=0, lt=1)]
Location = Annotated[str, BeforeValidator(as_text)]
Names = Annotated[tuple[str, ...], OneOrMore, Field(min_length=1)]
Layers = Annotated[tuple[Size, ...], OneOrMore, Field(max_length=64)]
Widths = Annotated[tuple[Width, ...], OneOrMore, Field(min_length=1, max_length=64)]
Orders = Annotated[tuple[Width, Width] | None, BeforeValidator(_as_range), AfterValidator(_rising)]
