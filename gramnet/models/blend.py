"""Several models as one. They run in order of cost, and a text stops once its answer is unlikely to change."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass

import numpy as np

from gramnet.config.blends import BlendSettings
from gramnet.models import Model, State, restore_model, shaped
from gramnet.runtime.jit import Array, kernel
from gramnet.text.texts import Texts


@dataclass(frozen=True)
class Stage:
    """The members that have run so far, calibrated together."""

    members: list[int]
    weights: list[float]
    offsets: Array | None = None  # multi-label: [labels]
    margin: float = 0.0  # a text whose answer leads by this much stops here
    cuts: Array | None = None  # multi-label: [labels] the logits that say yes, from which the margin is taken

    def logits(self, scores: Sequence[Array] | Mapping[int, Array]) -> Array:
        total = weighted_sum([scores[number] for number in self.members], self.weights)
        return total if self.offsets is None else total + self.offsets


class BlendModel(Model):
    def __init__(self, settings: BlendSettings, members: list[Model], stages: list[Stage]) -> None:
        self.settings = settings.model_copy(update={"members": tuple(member.settings for member in members)})
        self.members, self.stages = members, stages

    @property
    def children(self) -> list[Model]:
        return self.members

    def scores(self, texts: Texts) -> Array:
        return self.scores_and_reach(texts)[0]

    def scores_and_reach(self, texts: Texts) -> tuple[Array, dict[str, int]]:
        # While no text has stopped, the members share the tokens that `texts` remembers.
        scores, reached = self.cascade(
            lambda number, going: self.members[number].scores(texts if len(going) == len(texts) else texts.take(going)),
            len(texts),
        )
        return scores, {f"{i}-{self.members[i].settings.name}": reached.get(i, 0) for i in self.stages[-1].members}

    def cascade(self, score: Callable[[int, Array], Array], rows: int) -> tuple[Array, dict[int, int]]:
        """The rows' logits, and how many rows reached each member. `score` gives a member's scores for some rows."""
        going, known, reached = np.arange(rows), dict[int, Array](), dict[int, int]()
        for stage in self.stages:
            for number in (number for number in stage.members if number not in known):
                known[number], reached[number] = score(number, going), len(going)
            logits = stage.logits(known)
            if stage is self.stages[0]:
                out = logits
            else:
                out[going] = logits
            if stage is self.stages[-1]:
                break
            unsure = np.flatnonzero(margins(logits, stage.cuts) < stage.margin)
            if not len(unsure):
                break
            going, known = going[unsure], {number: scores[unsure] for number, scores in known.items()}
        return out, reached

    def state(self) -> State:
        return {"members": [member.state() for member in self.members], "stages": list(map(asdict, self.stages))}

    def shrunk(self, budget: float) -> "BlendModel":
        return BlendModel(
            self.settings, [each.shrunk(budget / len(self.members)) for each in self.members], self.stages
        )

    def with_graphs(self, state: State, path: str) -> State:
        parts = enumerate(zip(self.members, state["members"], strict=True))
        return state | {"members": [member.with_graphs(saved, f"{path}/members/{i}") for i, (member, saved) in parts]}


def weighted_sum(scores: Sequence[Array], weights: Sequence[float]) -> Array:
    total = weights[0] * scores[0]
    for weight, each in zip(weights[1:], scores[1:], strict=True):
        total += weight * each
    return total


def margins(logits: Array, cuts: Array | None) -> Array:
    """[rows] how far the logits are from giving another answer."""
    return _lead(logits) if cuts is None else np.abs(logits - cuts).min(1)


@kernel
def _lead(logits: Array) -> Array:
    lead = np.empty(len(logits), np.float32)
    for row in range(len(logits)):
        first = second = np.float32(-np.inf)
        for value in logits[row]:
            first, second = max(first, value), max(second, min(first, value))
        lead[row] = first - second
    return lead


def restore(settings: BlendSettings, state: State, classes: int, device: str) -> BlendModel:
    members = [restore_model(*pair, classes, device) for pair in zip(settings.children, state["members"], strict=True)]
    everyone = list(range(len(members)))
    # Format version 1 has one set of weights, and no exits.
    saved = state["stages"] if "stages" in state else [{"members": everyone, "weights": state["weights"]}]
    stages = [_stage(each, classes) for each in saved]
    if sorted(stages[-1].members) != everyone or not all({*stage.members} <= {*everyone} for stage in stages):
        raise ValueError("the blend's stages do not fit its members")
    return BlendModel(settings, members, stages)


def _stage(saved: State, classes: int) -> Stage:
    offsets, cuts = (None if saved.get(key) is None else shaped(saved[key], classes) for key in ("offsets", "cuts"))
    members, weights = zip(*zip(saved["members"], saved["weights"], strict=True), strict=True)
    return Stage(list(map(int, members)), list(map(float, weights)), offsets, float(saved.get("margin", 0)), cuts)
