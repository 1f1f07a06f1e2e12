"""Several models as one: a weighted sum of their scores."""

from dataclasses import dataclass

import numpy as np

from gramnet.config.models import Blend
from gramnet.models import Model, State, restore_model
from gramnet.runtime.jit import Array
from gramnet.text.texts import Texts


@dataclass
class BlendModel:
    members: list[Model]
    weights: list[float]

    @property
    def settings(self) -> Blend:
        return Blend(members=tuple(member.settings for member in self.members))

    def scores(self, texts: Texts) -> Array:
        # `texts` remembers its tokens, so only the first member that needs them pays for them.
        return self.combine([member.scores(texts) for member in self.members])

    def combine(self, scores: list[Array]) -> Array:
        return sum((weight * each for weight, each in zip(self.weights, scores, strict=True)), np.zeros_like(scores[0]))

    def state(self) -> State:
        return {"members": [member.state() for member in self.members], "weights": self.weights}


def restore(settings: Blend, state: State, classes: int, device: str) -> BlendModel:
    parts = list(zip(settings.members, state["members"], state["weights"], strict=True))
    members = [restore_model(member, saved, classes, device) for member, saved, _ in parts]
    return BlendModel(members, [float(weight) for _, _, weight in parts])


def leaf_models(model: Model) -> list[Model]:
    """The model itself, or the members of a blend at any depth."""
    return (
        [leaf for member in model.members for leaf in leaf_models(member)] if isinstance(model, BlendModel) else [model]
    )
