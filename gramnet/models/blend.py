"""Several models as one: a weighted sum of their scores."""

from dataclasses import dataclass

import numpy as np

from gramnet.config.models import BlendSettings
from gramnet.models import Model, State, restore_model
from gramnet.runtime.jit import Array
from gramnet.text.texts import Texts


@dataclass
class BlendModel(Model):
    members: list[Model]
    weights: list[float]

    def __post_init__(self) -> None:
        self.settings = BlendSettings(members=tuple(member.settings for member in self.members))

    @property
    def children(self) -> list[Model]:
        return self.members

    def scores(self, texts: Texts) -> Array:
        # `texts` remembers its tokens, so only the first member that needs them pays for them.
        return self.combine([member.scores(texts) for member in self.members])

    def combine(self, scores: list[Array]) -> Array:
        return sum((weight * each for weight, each in zip(self.weights, scores, strict=True)), np.zeros_like(scores[0]))

    def state(self) -> State:
        return {"members": [member.state() for member in self.members], "weights": self.weights}

    def shrunk(self, budget: float) -> "BlendModel":
        return BlendModel([member.shrunk(budget / len(self.members)) for member in self.members], self.weights)

    def with_graphs(self, state: State, path: str) -> State:
        parts = enumerate(zip(self.members, state["members"], strict=True))
        return state | {"members": [member.with_graphs(saved, f"{path}/members/{i}") for i, (member, saved) in parts]}


def restore(settings: BlendSettings, state: State, classes: int, device: str) -> BlendModel:
    parts = list(zip(settings.members, state["members"], state["weights"], strict=True))
    members = [restore_model(member, saved, classes, device) for member, saved, _ in parts]
    return BlendModel(members, [float(weight) for _, _, weight in parts])
