"""The built-in kinds of model: their settings, and their training defaults."""

import math
import string
from typing import Annotated, Any, ClassVar, Literal, Self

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
from gramnet.config.kinds import Idle, ModelSettings, register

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


@register
class LinearSettings(Ngrams, ModelSettings):
    fitter = "gramnet.training.linear.fit:fit"
    restorer = "gramnet.models.linear:restore"
    personal = True

    name: Literal["linear"] = "linear"
    method: Literal["nbsvm", "svm", "logistic", "naive_bayes"] = "nbsvm"
    tf: Literal["binary", "count", "share", "log"] = "log"
    c: Positive = Field(default_factory=lambda known: 10.0 if known.get("method") == "logistic" else 1.0)
    smoothing: Positive = 1.0
    ratio_power: NonNegative = Field(default_factory=lambda known: 0.5 if known.get("method") == "nbsvm" else 0.0)
    tolerance: Positive = 0.05
    max_passes: Count = 100

    @property
    def cost(self) -> float:
        return sum(each * (o[1] - o[0] + 1) for each, o in ((0.5, self.ngrams), (1.0, self.char_ngrams)) if o)

    @property
    def shares_work(self) -> bool:
        return bool(self.hash_bits)

    def idle(self) -> list[Idle]:
        bayes = self.method == "naive_bayes"
        return [
            (bayes, "naive Bayes has no solver", ["c", "tolerance", "max_passes"]),
            (not (bayes or self.ratio_power), "ratio_power is 0", ["smoothing"]),
            (not self.ngrams, "there are no word n-grams", ["stem", "lemmatize", "stop_words"]),
        ]

    def paper_row(self, thesaurus: bool) -> str | None:
        if self.method == "logistic" and self.ngrams:
            return ("BoW" if self.ngrams[1] == 1 else "ngrams") + ("" if self.idf == "off" else " TFIDF")
        return "NBSVM" if self.method == "nbsvm" else None


@register
class DvNgramSettings(Tokenizing, ModelSettings):
    fitter = "gramnet.training.linear.dv_ngram:fit"
    restorer = "gramnet.models.dv_ngram:restore"
    personal = True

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

    def paper_row(self, thesaurus: bool) -> str | None:
        return "DV-ngram"


class NetworkSettings(ModelSettings):
    """What the Lightning loop trains. `gramnet.network` gives each such kind its torch module."""

    fitter = "gramnet.training.neural.fit:fit"
    restorer = "gramnet.models.network:restore"
    stepped = continues = True
    home: ClassVar[str | None] = None  # a built-in network's module, which registers it when it is imported
    reads: ClassVar[Literal["words", "characters", "subwords"]] = "words"
    kernel: ClassVar[str | None] = None  # module:function that may predict without torch
    compressor: ClassVar[str | None] = None  # module:function of (model, budget)
    upgrader: ClassVar[str | None] = None  # module:function that renames format version 1's weights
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

    def training_defaults(self, rows: int) -> dict[str, Any]:
        epochs = min(max(round(self.effort / math.sqrt(rows)), 1), 30)
        return self.auto | {"epochs": epochs, "batch_size": min(self.auto["batch_size"], max(8, rows // 32))}


class VocabularySettings(NetworkSettings, Tokenizing):
    """A network that reads the ids of words."""

    min_count: Count = 2
    max_words: Annotated[int, Field(ge=1, le=10_000_000)] = 50_000
    max_tokens: Annotated[int, Field(ge=1, le=100_000)] = 1000


class UnregisteredSettings(VocabularySettings, extra="allow"):
    """Of a saved network whose code is not at hand. An export runs without it."""


class WordNetworkSettings(VocabularySettings):
    """A network of a `WordTable`, something of its own, and an `Mlp`."""

    hidden: Layers = ()
    dropout: Share = 0.5
    token_dropout: Share = 0.1
    dim: Size = 300
    init_std: Positive = 0.05
    vector_dropout: Share = 0.2
    vectors: Location | None = None
    vector_words: Annotated[int, Field(ge=0, le=10_000_000)] = 100_000
    tuning: Literal["tuned", "frozen", "both"] = "tuned"

    @property
    def tunes_vectors(self) -> bool:
        return self.tuning != "frozen"

    def idle(self) -> list[Idle]:
        return [(not self.vectors, "there are no pretrained vectors", ["vector_words"])]

    @model_validator(mode="after")
    def _something_to_freeze(self) -> Self:
        if self.tuning != "tuned" and not self.vectors:
            raise ValueError(
                f"tuning '{self.tuning}' keeps pretrained vectors fixed; give them with model.vectors=FILE"
            )
        return self


@register
class WordCnnSettings(WordNetworkSettings):
    home = "gramnet.models.word_cnn"
    kernel = "gramnet.models.fast.word_cnn_kernel:kernel_for"
    compressor = "gramnet.models.word_cnn_weights:shrunk"
    upgrader = "gramnet.models.word_cnn_weights:upgraded"
    auto: ClassVar[dict[str, Any]] = NetworkSettings.auto | {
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

    @property
    def cost(self) -> float:
        return 2 + self.filters * sum(self.kernel_sizes) / 200

    def resolved(self, rows: int) -> Self:
        """A hidden layer validates better on large data, and worse on small."""
        hidden = self.hidden if self.hidden is not None else (256,) if rows >= 15_000 else ()
        dropout = self.dropout if self.dropout is not None else 0.5 if hidden else 0.3
        return self.model_copy(update={"hidden": hidden, "dropout": dropout})

    def paper_row(self, thesaurus: bool) -> str | None:
        variant = {"frozen": "static", "tuned": "non-static", "both": "multichannel"}[self.tuning]
        return f"CNN-{variant if self.vectors else 'rand'}"


@register
class LstmSettings(WordNetworkSettings):
    home = "gramnet.models.lstm"
    auto: ClassVar[dict[str, Any]] = NetworkSettings.auto | {"refit": False}

    name: Literal["lstm"] = "lstm"
    units: Size = 512
    layers: Annotated[int, Field(ge=1, le=64)] = 1
    bidirectional: bool = False

    @property
    def cost(self) -> float:
        return 10 + self.layers * (1 + self.bidirectional) * self.units * (self.units + self.dim) / 1000

    def paper_row(self, thesaurus: bool) -> str | None:
        return "LSTM"


@register
class MeanVectorsSettings(WordNetworkSettings):
    home = "gramnet.models.mean_vectors"
    # A mean passes each word only a small gradient, and there is no depth to make training unstable.
    auto: ClassVar[dict[str, Any]] = NetworkSettings.auto | {"learning_rate": 0.015, "vector_learning_rate": 0.15}

    name: Literal["mean_vectors"] = "mean_vectors"
    pooling: Literal["mean", "sum"] = "mean"
    dim: Size = 100
    dropout: Share = 0.2

    @property
    def cost(self) -> float:
        return 3.0


@register
class CharCnnSettings(NetworkSettings, Casing):
    home = "gramnet.models.char_cnn"
    reads = "characters"
    auto: ClassVar[dict[str, Any]] = NetworkSettings.auto | {"refit": False, "batch_size": 128, "learning_rate": 1e-3}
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

    @property
    def cost(self) -> float:
        return 10 + self.filters**2 / 150

    @model_validator(mode="after")
    def _layers_fit(self) -> Self:
        if len(self.kernel_sizes) != len(self.pooling):
            raise ValueError("kernel_sizes and pooling need one entry for each layer (a pooling of 1 means none)")
        if self.frames < 1:
            raise ValueError(f"a length of {self.length} leaves no frames after the last layer; raise length")
        return self

    def idle(self) -> list[Idle]:
        return [(not self.hidden, "there is no hidden layer", ["dropout"])]

    def paper_row(self, thesaurus: bool) -> str | None:
        size, case = "Lg." if self.filters > 512 else "Sm.", "" if self.lowercase else " Full"
        return f"{size}{case} Conv.{' Th.' if thesaurus else ''}"


class EncoderOptions(Section):
    """What `transformer` and `hybrid` share. docs/transformers.md says how each `auto` is settled."""

    encoder: Annotated[Location | None, Auto] = None
    revision: Annotated[str | None, Auto] = None
    pooling: Annotated[Literal["mean", "first"] | None, Auto] = None
    prefix: Annotated[str | None, Auto, BeforeValidator(lambda value: "" if value == "none" else value)] = None
    max_tokens: Annotated[int, Field(ge=8, le=100_000)] = 256
    frozen_layers: Annotated[Annotated[int, Field(ge=0)] | None, Auto] = None
    tune_embeddings: bool = False
    dropout: Share = 0.0
    token_budget: Annotated[Annotated[int, Field(ge=0)] | None, Auto] = None
    int8: Annotated[bool | None, Auto] = None


@register
class TransformerSettings(NetworkSettings, EncoderOptions):
    preparer = "gramnet.training.neural.encoder_choice:settled"
    fitter = "gramnet.training.neural.transformer:fit"
    restorer = "gramnet.models.transformer_graph:restore"
    home = "gramnet.models.transformer"
    reads = "subwords"
    continues = False
    say = 6.0  # it knows what the rows cannot teach, while the others' mistakes are much alike

    name: Literal["transformer"] = "transformer"
    tuning: Literal["tuned", "frozen"] = "tuned"

    @property
    def cost(self) -> float:
        return 2000.0

    def training_defaults(self, rows: int) -> dict[str, Any]:
        """A tuned encoder's learning rate follows from its width, which is not known yet."""
        own: dict[str, Any]
        if self.tuning == "frozen":
            own = {"refit": True, "batch_size": 128, "learning_rate": 0.01, "weight_decay": 0.1}
            epochs = min(max(round(1500 / math.sqrt(rows)), 3), 50)
        else:
            own = {"refit": False, "batch_size": 32, "learning_rate": None, "weight_decay": 0.01}
            epochs = min(max(round(220 / math.sqrt(rows)), 1), 10)
        size = min(own["batch_size"], max(8, rows // 32))
        return own | {"epochs": epochs, "batch_size": size, "label_smoothing": 0.0}

    def idle(self) -> list[Idle]:
        return [(self.tuning == "frozen", "the encoder is frozen", ["frozen_layers", "tune_embeddings", "dropout"])]
