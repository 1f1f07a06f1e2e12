"""The `data`, `training` and `decision` sections, and the Config that holds them with a model."""

import io
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, field_serializer, field_validator, model_validator

from gramnet.config.blends import BlendSettings
from gramnet.config.fields import (
    Auto,
    Count,
    Location,
    Names,
    NonNegative,
    OneOrMore,
    Positive,
    Section,
    Share,
    as_text,
)
from gramnet.config.kinds import AnyModel, ModelSettings

REFIT_ROWS = 200_000  # past this, the validation rows are too small a share to be worth a second fit
# The keys of `training` that a member cannot have its own of.
RUN_KEYS = ("class_weights", "init_from", "device", "devices", "nodes", "precision", "checkpoint_seconds", "loggers")


class Layout(Section):
    """How a table holds its texts and labels. A saved model remembers this."""

    text: Names = ("text",)
    label: Names = ("label",)
    label_separator: Annotated[str, Field(min_length=1)] | None = None
    similar_labels: Literal["error", "merge", "keep"] = "error"
    user: str | None = None
    escaped_newlines: bool = False


class Data(Layout):
    source: Annotated[Any, BeforeValidator(as_text)] = None  # a name, a path, or a table in memory
    format: Annotated[Literal["csv", "tsv", "jsonl", "json", "parquet", "xlsx", "fasttext", "lines"] | None, Auto] = (
        None
    )
    encoding: str = "utf-8"
    separator: Annotated[Annotated[str, Field(pattern=r'^[^"\r\n]$')] | None, Auto] = None
    quote: Literal["auto", "none", '"', "'"] = "auto"
    columns: Names | None = None
    classes: Location | None = None
    sheet: str | None = None
    weight: str | None = None
    group: str | None = None
    time: str | None = None
    time_format: str | None = None
    validation_share: Share = 0.1
    test_share: Share = 0.1
    folds: Annotated[int, Field(ge=2, le=1000)] | None = None
    fold: Annotated[int, Field(ge=0)] = 0
    max_rows: Count | None = None
    cache: Location | None = None

    @field_validator("encoding")
    @classmethod
    def _known_encoding(cls, name: str) -> str:
        try:
            io.TextIOWrapper(io.BytesIO(), name)
        except LookupError:
            raise ValueError("that is no known encoding; common ones are utf-8, utf-16, cp1252 and latin-1") from None
        return name

    @field_validator("separator", mode="before")
    @classmethod
    def _typed_tab(cls, value: Any) -> Any:
        return "\t" if value in ("\\t", "tab") else value

    @field_serializer("source")
    def _describe(self, source: Any) -> str | None:
        return source if source is None or isinstance(source, str) else f"<{type(source).__name__}>"

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.validation_share + self.test_share >= 1:
            raise ValueError("validation_share and test_share leave no rows to train on; lower them")
        if self.fold >= (self.folds or 1):
            raise ValueError("fold counts from 0 and must be less than folds")
        if self.folds and self.time:
            raise ValueError("folds would train on rows later than their test rows; drop folds or time")
        if both := {name.casefold() for name in self.text} & {name.casefold() for name in self.label}:
            raise ValueError(f"the column '{both.pop()}' is both text and label; the model would read the answer")
        return self


class Training(Section):
    seed: Annotated[int, Field(ge=0, lt=2**32)] = 0
    refit: Annotated[bool | None, Auto] = None
    class_weights: Literal["balanced"] | dict[str, Positive] | None = None
    epochs: Annotated[Count | None, Auto] = None
    batch_size: Annotated[Annotated[int, Field(ge=1, le=65_536)] | None, Auto] = None
    length_buckets: bool = True
    accumulate: Annotated[int, Field(ge=1, le=65_536)] = 1
    optimizer: Literal["adamw", "adadelta", "sgd"] = "adamw"
    learning_rate: Annotated[Positive | None, Auto] = None
    vector_learning_rate: Annotated[Positive | None, Auto] = None
    schedule: Literal["linear", "constant", "halving"] = "linear"
    warmup: Share = 0.05
    halve_every: Count = 3
    momentum: Share = 0.9
    weight_decay: Annotated[NonNegative | None, Auto] = None
    label_smoothing: Annotated[Share | None, Auto] = None
    clip_norm: Positive | None = None
    max_norm: Positive | None = None
    patience: Count = 3
    monitor: Literal["loss", "accuracy"] = "loss"
    thesaurus: Location | None = None
    init_from: Location | None = None
    device: Literal["auto", "cpu", "cuda", "mps"] = "auto"
    devices: Annotated[int, Field(ge=1, le=256)] = 1
    nodes: Annotated[int, Field(ge=1, le=4096)] = 1
    precision: Literal["auto", "bf16", "fp32"] = "auto"
    cuda_graphs: bool = False
    checkpoint_seconds: NonNegative = 300
    loggers: Annotated[tuple[Literal["tensorboard", "csv", "mlflow", "wandb"], ...], OneOrMore] = ("tensorboard",)

    def of(self, model: ModelSettings) -> Self:
        """With the model's own training settings in place of these."""
        return self.model_validate(dict(self) | model.training) if model.training else self

    def resolved(self, model: ModelSettings, rows: int, multilabel: bool = False) -> Self:
        """These settings with each `auto` that the model and the row count decide filled in."""
        auto = model.training_defaults(rows)
        auto["refit"] = auto["refit"] and rows <= REFIT_ROWS
        if model.stepped:
            auto["label_smoothing"] = 0.0 if multilabel else auto["label_smoothing"]  # it would drown rare labels
            auto["learning_rate"] = {"adadelta": 1.0, "sgd": 0.01}.get(self.optimizer, auto["learning_rate"])
        return self.model_copy(update={key: value for key, value in auto.items() if getattr(self, key) is None})


class Decision(Section):
    target_precision: Annotated[float, Field(gt=0, lt=1)] | None = None
    confidence: Annotated[float, Field(ge=0.5, lt=1)] = 0.95
    holdout_share: Annotated[float, Field(gt=0, le=0.5)] = 0.15


class Config(Section):
    data: Data = Field(default_factory=Data)
    model: AnyModel = Field(default_factory=BlendSettings)
    training: Training = Field(default_factory=Training)
    decision: Decision = Field(default_factory=Decision)
