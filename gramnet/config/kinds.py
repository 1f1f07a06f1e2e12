"""The one contract for a kind of model, and the kinds that there are.

A kind is a subclass of `ModelSettings`. It names the code that fits and restores it, which is imported only when it is
needed. Such names come from these classes alone, never from a config or a model folder.
"""

from collections.abc import Collection
from functools import cache
from typing import Annotated, Any, ClassVar, Self, TypeVar, cast

from pydantic import BeforeValidator, Field, SerializeAsAny, TypeAdapter, ValidationInfo, field_validator
from pydantic_core import PydanticCustomError

from gramnet.config.fields import Section
from gramnet.errors import InputError

ENTRY_POINTS = "gramnet.networks"
Idle = tuple[bool, str, Collection[str]]  # whether it holds, the reason, and the keys that then have no effect


class ModelSettings(Section):
    fitter: ClassVar[str]  # module:function of (settings, splits, job)
    restorer: ClassVar[str]  # module:function of (settings, state, classes, device)
    preparer: ClassVar[str | None] = None  # module:function of (settings, splits, training, note), to settle settings
    stepped: ClassVar[bool] = False  # whether it trains in steps, under the training section, with checkpoints
    personal: ClassVar[bool] = False  # whether it can keep weights for each user
    say: ClassVar[float] = 1.0  # its share in a blend, beside the other members', before the validation rows move it
    continues: ClassVar[bool] = False  # whether training.init_from can go on from a saved one

    name: str
    training: dict[str, Any] = Field(default_factory=dict, exclude_if=lambda own: not own)  # for this model alone

    @field_validator("training")
    @classmethod
    def _checked(cls, own: dict[str, Any]) -> dict[str, Any]:
        from gramnet.config.sections import RUN_KEYS, Training

        if shared := [key for key in own if key in RUN_KEYS]:
            raise ValueError(f"{shared[0]} holds for the whole run; set training.{shared[0]}")
        return Training.model_validate(own).model_dump(mode="json", include=set(own)) if own else own

    @property
    def children(self) -> tuple["ModelSettings", ...]:
        return ()

    @property
    def parts(self) -> list["ModelSettings"]:
        """The model itself, and its members at every depth."""
        return [self, *(part for child in self.children for part in child.parts)]

    @property
    def leaves(self) -> list["ModelSettings"]:
        """The model itself, or its members at any depth."""
        return [part for part in self.parts if not part.children]

    @property
    def cost(self) -> float:
        """Roughly the time to score a text, as a multiple of the default `linear`'s. It is not measured, so that the
        same seed gives the same blend.
        """
        return sum(child.cost for child in self.children) or 20.0

    @property
    def shares_work(self) -> bool:
        """Between processes."""
        return self.stepped

    @property
    def tunes_vectors(self) -> bool:
        return False

    def resolved(self, rows: int) -> Self:
        """With each `auto` filled in for this many training rows."""
        return self

    def training_defaults(self, rows: int) -> dict[str, Any]:
        """What `auto` comes to in the training section."""
        return {"refit": True}

    def idle(self) -> list[Idle]:
        return []

    def advice(self, rows: int) -> str | None:
        """For someone who has trained it on this many rows."""
        return None

    def paper_row(self, thesaurus: bool) -> str | None:
        """The published model that is built most like this one."""
        return None


K = TypeVar("K", bound=type[ModelSettings])
MODELS: dict[str, type[ModelSettings]] = {}


def register(kind: K) -> K:
    MODELS[cast(Any, kind).model_fields["name"].default] = kind
    return kind


def kind_named(name: str) -> type[ModelSettings] | None:
    """Installed packages are asked only for a name that is not known yet."""
    if name not in MODELS:
        from importlib.metadata import entry_points

        points = entry_points(group=ENTRY_POINTS)
        for point in points.select(name=name) or points:
            try:
                point.load()
            except Exception as error:  # a package's own code may fail in any way
                raise InputError(
                    f"The plugin {point.value} cannot be loaded ({error!r}). Mend or uninstall it."
                ) from error
    return MODELS.get(name)


def _of_its_kind(value: Any, info: ValidationInfo) -> Any:
    """`linear` is short for `{name: linear}`, and a section with no name is the default model."""
    value = {"name": value} if isinstance(value, str) else value
    if not isinstance(value, dict):
        return value
    name = str(value.get("name", "blend"))
    if (kind := kind_named(name) or (info.context or {}).get("unregistered")) is None:
        raise PydanticCustomError("unknown_model", "there is no such model")
    return _by_name(kind).validate_python({name: value}, context=info.context)[name]


@cache
def _by_name(kind: type[ModelSettings]) -> TypeAdapter[Any]:
    """Through a dict, so that an error's place includes the model's name."""
    return TypeAdapter(dict[str, kind])  # type: ignore[valid-type]


AnyModel = Annotated[SerializeAsAny[ModelSettings], BeforeValidator(_of_its_kind)]
