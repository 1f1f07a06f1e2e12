"""The kinds of model that are made of others."""

from typing import Annotated, Any, Literal, Self

from pydantic import Field

from gramnet.config.fields import Auto, Share
from gramnet.config.kinds import AnyModel, ModelSettings, register
from gramnet.config.models import EncoderOptions, LinearSettings, TransformerSettings, WordCnnSettings

# From here, a network's refit and its full size would triple a blend's training time, for a tenth of a point.
MANY_ROWS = 15_000
FEW_ROWS = 10_000


def _default_members(rows: int | None = None) -> tuple[Any, ...]:
    min_df = 1 if rows and rows < 10 else 2  # a handful of texts may share no character n-gram
    return (
        WordCnnSettings(dim=96, filters=64, vector_dropout=0.1) if rows and rows >= MANY_ROWS else WordCnnSettings(),
        LinearSettings(),
        LinearSettings(method="logistic", ratio_power=0.5, c=20, min_df=min_df, ngrams=None, char_ngrams=(2, 6)),
    )


@register
class BlendSettings(ModelSettings):
    fitter = "gramnet.training.blend:fit"
    preparer = "gramnet.training.blend:settled"
    restorer = "gramnet.models.blend:restore"

    name: Literal["blend"] = "blend"
    members: Annotated[Annotated[tuple[AnyModel, ...], Field(min_length=1, max_length=32)] | None, Auto] = None
    exit_tolerance: Share = 0.0005

    @property
    def children(self) -> tuple[ModelSettings, ...]:
        return self.members or _default_members()

    @property
    def rivals(self) -> list[int]:
        """The members of which only the best is kept."""
        return []

    def resolved(self, rows: int) -> Self:
        members = self.members or _default_members(rows)
        return self.model_copy(update={"members": tuple(member.resolved(rows) for member in members)})

    def advice(self, rows: int) -> str | None:
        if rows < FEW_ROWS and not any(isinstance(leaf, TransformerSettings) for leaf in self.leaves):
            return f"With {rows:,} rows, --model hybrid is likely to do better. It downloads a pretrained encoder."
        return None


@register
class HybridSettings(BlendSettings, EncoderOptions):
    """Its transformers join the members once the data is known."""

    preparer = "gramnet.training.neural.encoder_choice:with_transformers"

    name: Literal["hybrid"] = "hybrid"  # type: ignore[assignment]
    exit_tolerance: Share = 0.001
    tuning: Annotated[Literal["tuned", "frozen"] | None, Auto] = None

    @property
    def rivals(self) -> list[int]:
        return [number for number, member in enumerate(self.children) if isinstance(member, TransformerSettings)]
