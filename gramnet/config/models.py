"""Each model's settings. `name` selects the class here, and the module of that name in `gramnet.models`."""

import math
import string
from typing import Annotated, Any, ClassVar, Literal, Self, get_args

from pydantic import BeforeValidator, Field, model_validator

from gramnet.config.fields import (
    Auto,
    Count,
    Layers,
    Location,
    NonNegative,
    Orders,
    Positive,
    Section,
    Share,
    Size,
    Widths,
)

# Zhang's 70 slots. "-" holds two of them, as in the paper.
ALPHABET = string.ascii_lowercase + string.digits + "-,;.!?:'\"/\\|_@#$%^&*~`+-=<>()[]{}\n"


class Casing(Section):
    lowercase: bool = True
    token_rules: Annotated[int, Field(ge=1, le=2)] = 2


class Tokenizing(Casing):
    stem: str | None = None
    lemmatize: str | None = None


class Ngrams(Tokenizing):
    ngrams: Orders = (1, 2)
    char_ngrams: Orders = None
    stop_words: Literal["english"] | tuple[str, ...] | None = None
    min_df: Count = 1
    max_df: Annotated[float, Field(gt=0, le=1)] = 1.0
    min_count: Count = 1
    max_features: Count | None = None
    hash_bits: Annotated[int, Field(ge=4, le=28)] | None = None
    tf: Literal["binary", "count", "share", "log"] = "count"
    idf: Annotated[Literal["plain", "smooth", "off"], BeforeValidator(lambda v: "off" if v is False else v)] = "smooth"
    norm: Literal["l2", "max", "none"] = "l2"

    @model_validator(mode="after")
    def _some_features(self) -> Self:
        if not (self.ngrams or self.char_ngrams):
            raise ValueError("ngrams and char_ngrams are both off, which leaves no features; set one of them")
        return self


class Linear(Ngrams):
    name: Literal["linear"] = "linear"
    method: Literal["nbsvm", "svm", "logistic", "naive_bayes"] = "nbsvm"
    tf: Literal["binary", "count", "share", "log"] = "log"
    c: Positive = Field(default_factory=lambda known: 10.0 if known.get("method") == "logistic" else 1.0)
    smoothing: Positive = 1.0
    ratio_power: NonNegative = Field(default_factory=lambda known: 0.5 if known.get("method") == "nbsvm" else 0.0)
    tolerance: Positive = 0.05
    max_passes: Count = 100


class DvNgram(Tokenizing):
    name: Literal["dv_ngram"] = "dv_ngram"
    ngrams: Annotated[int, Field(ge=1, le=256)] = 3
    min_df: Count = 2
    max_features: Count = 500_000
    dim: Size = 128
    vectors: Location | None = None
    negatives: Annotated[int, Field(ge=1, le=100)] = 5
    passes: Annotated[int, Field(ge=1, le=1000)] = 10
    rate: Positive = 0.1
    focus: Annotated[float, Field(ge=0)] = 1.0
    c: Positive = 1.0


class Network(Section):
    """What the Lightning loop trains."""

    # The values that `auto` takes in the training section.
    auto: ClassVar[dict[str, Any]] = {
        "refit": True,
        "batch_size": 64,
        "learning_rate": 2e-3,
        "vector_learning_rate": 0.02,
        "weight_decay": 0.01,
        "label_smoothing": 0.05,
    }
    effort: ClassVar[float] = 600  # epochs x sqrt(rows): small data needs more passes

    name: str
    hidden: Layers = ()
    dropout: Share = 0.5
    token_dropout: Share = 0.1

    def epochs(self, rows: int) -> int:
        return min(max(round(self.effort / math.sqrt(rows)), 1), 30)


class WordNetwork(Network, Tokenizing):
    dim: Size = 300
    init_std: Positive = 0.05
    vector_dropout: Share = 0.2
    min_count: Count = 2
    max_words: Annotated[int, Field(ge=1, le=10_000_000)] = 50_000
    max_tokens: Annotated[int, Field(ge=1, le=100_000)] = 1000
    vectors: Location | None = None
    vector_words: Annotated[int, Field(ge=0, le=10_000_000)] = 100_000
    tuning: Literal["tuned", "frozen", "both"] = "tuned"

    @model_validator(mode="after")
    def _something_to_freeze(self) -> Self:
        if self.tuning != "tuned" and not self.vectors:
            raise ValueError(
                f"tuning '{self.tuning}' keeps pretrained vectors fixed; give them with model.vectors=FILE"
            )
        return self


class WordCnn(WordNetwork):
    auto: ClassVar[dict[str, Any]] = Network.auto | {
        "vector_learning_rate": 0.04,
        "weight_decay": 0.1,
        "label_smoothing": 0.15,
    }

    name: Literal["word_cnn"] = "word_cnn"
    init_std: Positive = 0.1
    kernel_sizes: Widths = (3, 4, 5)
    filters: Size = 100
    hidden: Annotated[Layers | None, Auto] = None  # type: ignore[assignment]
    dropout: Annotated[Share | None, Auto] = None  # type: ignore[assignment]

    def resolved(self, rows: int) -> Self:
        """A hidden layer validates better on large data, and worse on small."""
        hidden = self.hidden if self.hidden is not None else (256,) if rows >= 15_000 else ()
        dropout = self.dropout if self.dropout is not None else 0.5 if hidden else 0.3
        return self.model_copy(update={"hidden": hidden, "dropout": dropout})


class Lstm(WordNetwork):
    auto: ClassVar[dict[str, Any]] = Network.auto | {"refit": False}

    name: Literal["lstm"] = "lstm"
    units: Size = 512
    layers: Annotated[int, Field(ge=1, le=64)] = 1
    bidirectional: bool = False


class MeanVectors(WordNetwork):
    # A mean passes each word only a small gradient, and there is no depth to make training unstable.
    auto: ClassVar[dict[str, Any]] = Network.auto | {"learning_rate": 0.015, "vector_learning_rate": 0.15}

    name: Literal["mean_vectors"] = "mean_vectors"
    pooling: Literal["mean", "sum"] = "mean"
    dim: Size = 100
    dropout: Share = 0.2


class CharCnn(Network, Casing):
    auto: ClassVar[dict[str, Any]] = Network.auto | {"refit": False, "batch_size": 128, "learning_rate": 1e-3}
    effort: ClassVar[float] = 1400

    name: Literal["char_cnn"] = "char_cnn"
    alphabet: Annotated[str, Field(min_length=1, max_length=65_536)] = Field(
        default_factory=lambda known: ALPHABET + ("" if known.get("lowercase") else string.ascii_uppercase)
    )
    length: Annotated[int, Field(ge=1, le=100_000)] = 1014
    reverse: bool = False
    filters: Size = 1000
    kernel_sizes: Widths = (7, 7, 3, 3, 3, 3)
    pooling: Widths = (3, 3, 1, 1, 1, 3)
    hidden: Layers = (2048, 2048)
    init_std: Positive | None = None
    dropout: Share = 0.1
    token_dropout: Share = 0.08

    @property
    def frames(self) -> int:
        """How many frames reach the MLP."""
        frames = self.length
        for width, pool in zip(self.kernel_sizes, self.pooling, strict=True):
            frames = (frames - width + 1) // pool
        return frames

    @model_validator(mode="after")
    def _layers_fit(self) -> Self:
        if len(self.kernel_sizes) != len(self.pooling):
            raise ValueError("kernel_sizes and pooling need one entry for each layer (a pooling of 1 means none)")
        if self.frames < 1:
            raise ValueError(f"a length of {self.length} leaves no frames after the last layer; raise length")
        return self


def _named(value: Any) -> Any:
    """`linear` is short for `{name: linear}`, and a section with no name is the default model."""
    if isinstance(value, str):
        return {"name": value}
    return {"name": "blend"} | value if isinstance(value, dict) else value


def _default_members() -> tuple[Any, ...]:
    return (
        WordCnn(),
        Linear(),
        Linear(method="logistic", ratio_power=0.5, c=20, min_df=2, ngrams=None, char_ngrams=(2, 6)),
    )


class Blend(Section):
    name: Literal["blend"] = "blend"
    members: tuple["ModelSettings", ...] = Field(default_factory=_default_members, min_length=1, max_length=32)


AnyModel = WordCnn | CharCnn | Lstm | Linear | MeanVectors | DvNgram | Blend
ModelSettings = Annotated[AnyModel, Field(discriminator="name"), BeforeValidator(_named)]
MODELS: dict[str, type[Section]] = {kind.model_fields["name"].default: kind for kind in get_args(AnyModel)}


def leaves(model: AnyModel) -> list[AnyModel]:
    """The model itself, or the members of a blend at any depth."""
    return [leaf for member in model.members for leaf in leaves(member)] if isinstance(model, Blend) else [model]


def resolve_model(model: AnyModel, rows: int) -> AnyModel:
    """The settings with each `auto` filled in for this many training rows."""
    if model == Blend() and rows < 10:  # a handful of texts may share no character n-gram
        model = Blend(members=(*Blend().members[:2], Blend().members[2].model_copy(update={"min_df": 1})))
    if isinstance(model, Blend):
        return Blend(members=tuple(resolve_model(member, rows) for member in model.members))
    return model.resolved(rows) if isinstance(model, WordCnn) else model
