"""Running the linear solver over all rows: in memory, in blocks from disk, or on shards that add their steps."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any, Protocol

import numpy as np

from gramnet.data.rows import Rows
from gramnet.errors import InputError, undamaged
from gramnet.models import shaped
from gramnet.runtime.atomic import replacing
from gramnet.runtime.jit import Array
from gramnet.text.features import Columns, Matrix
from gramnet.training.job import Job
from gramnet.training.linear.solver import LOGISTIC, SOFTMAX, sweep
from gramnet.training.timer import Timer
from gramnet.training.world import World

BLOCK_NGRAMS = 8_000_000
STREAMED_ROWS = 2_000_000  # a streamed fit makes the passes that reach this many rows, from 2 to 5
SYNCS = 8  # shards combine at least this often in a pass


@dataclass(frozen=True)
class Feed:
    """The rows' features: one matrix in memory, or blocks that are worked out again whenever they are needed."""

    rows: Rows
    columns: Columns | None
    matrix: Matrix | None
    ngrams_per_byte: float = 1.0
    world: World = World()
    transform: Callable[[Matrix], Matrix] = lambda counts: counts  # noqa: E731

    def through(self, transform: Callable[[Matrix], Matrix]) -> "Feed":
        return replace(self, matrix=transform(self.matrix)) if self.matrix else replace(self, transform=transform)

    def blocks(self, random: np.random.Generator | None = None, skip: int = 0) -> Iterator[tuple[Array, Matrix]]:
        """This rank's share of each block, and its row numbers.

        With `random`, a block is drawn in short runs from all over the rows, so a file sorted by label does no harm.
        """
        columns, size = self.columns, len(self.rows)
        if self.matrix or columns is None:
            yield np.arange(size), self.matrix  # type: ignore[misc]
            return
        ngrams = (self.rows.texts.size + 16 * size) * self.ngrams_per_byte
        blocks = max(int(ngrams / self.world.size / BLOCK_NGRAMS) + 1, SYNCS if self.world.size > 1 else 1)
        run = min(max(size // (blocks * self.world.size * 1024), 1), 64)
        starts = np.arange(0, size, run)
        for part in np.array_split(random.permutation(starts) if random else starts, blocks)[skip:]:
            at = (np.sort(part[self.world.rank :: self.world.size])[:, None] + np.arange(run)).reshape(-1)
            at = at[at < size]
            yield (
                at,
                Matrix.stack(
                    self.rows.texts.take(at).map(lambda chunk: self.transform(columns.count(chunk)), keep=False)
                ),
            )


def truth_of(targets: Array, k: int) -> Array:
    """[rows, k] booleans, for k as `Rows.score_columns` gives it."""
    return targets if targets.ndim == 2 else targets[:, None] == (np.arange(k) if k > 1 else 1)


def probabilistic_loss(rows: Rows, k: int) -> int:
    return LOGISTIC if k == 1 or rows.multilabel else SOFTMAX


class Layout(Protocol):
    """Which weights and dual variables there are."""

    def zeros(self, rows: int) -> tuple[Array, Array]: ...

    def sweep(
        self,
        matrix: Matrix,
        order: Array,
        targets: Array,
        costs: Array,
        duals: Array,
        weights: Array,
        loss: int,
        caution: float,
    ) -> float: ...

    def finish(self, weights: Array) -> Any:
        """The weights as the model takes them."""

    def is_sound(self, duals: Array) -> bool:
        """Whether a kernel may trust these, which were read from a checkpoint."""


@dataclass(frozen=True)
class Dense:
    """[features + 1, k] weights and [rows, k] duals."""

    features: int
    k: int

    def zeros(self, rows: int) -> tuple[Array, Array]:
        return np.zeros((self.features + 1, self.k), np.float32), np.zeros((rows, self.k), np.float32)

    def sweep(
        self,
        matrix: Matrix,
        order: Array,
        targets: Array,
        costs: Array,
        duals: Array,
        weights: Array,
        loss: int,
        caution: float,
    ) -> float:
        return sweep(*matrix, order, truth_of(targets, self.k), costs, duals, weights, loss, caution)

    def finish(self, weights: Array) -> Array:
        return weights

    def is_sound(self, duals: Array) -> bool:
        return True


def descend(
    feed: Feed, layout: Layout, loss: int, c: float, tolerance: float, max_passes: int, job: Job, stage: str
) -> tuple[Any, int]:
    """The weights, and how many passes they took."""
    rows, world, streamed = feed.rows, feed.world, feed.matrix is None
    weights, duals = layout.zeros(len(rows))
    done, block, violation = 0, 0, 0.0
    path, timer = job.checkpoint(f"{stage}.npz") if streamed else None, Timer(job)
    if path and path.exists():
        with undamaged(path, "Delete it to start this stage again."), np.load(path) as saved:
            weights, duals = shaped(saved["weights"], *weights.shape), shaped(saved["duals"], *duals.shape)
            (done, block), violation = map(int, saved["position"]), float(saved["violation"])
            if min(done, block) < 0 or not layout.is_sound(duals):
                raise ValueError("its position or its classes are not this fit's")

    def save() -> None:
        if path:
            with replacing(path) as draft, draft.open("wb") as file:
                np.savez(file, weights=weights, duals=duals, violation=violation, position=[done, block])

    passes = max_passes
    if streamed:  # each pass reads all the text again, and sweeps every block twice; shards take shorter steps
        passes = min(passes, min(max(STREAMED_ROWS // len(rows), 2), 5) * min(world.size, 4))
    seen, name = 0, f"{job.name} {stage}".strip()
    with timer.listening(streamed):
        while done < passes and not timer.stopping:
            for at, matrix in feed.blocks(np.random.default_rng([job.training.seed, done]), block):
                random = np.random.default_rng([job.training.seed, done, block, world.rank])
                costs = rows.weights_at(at) * np.float32(c)
                targets, part = rows.targets[at], duals[at] if streamed else duals
                moved = weights.copy() if world.size > 1 else weights
                found = [
                    layout.sweep(
                        matrix, random.permutation(len(at)), targets, costs, part, moved, loss, float(world.size)
                    )
                    for _ in range(1 + streamed)
                ]
                if streamed:
                    duals[at] = part
                if world.size > 1:  # each shard took cautious steps, so their sum is safe (CoCoA+)
                    weights += world.sum(moved - weights) / world.size
                    for others, values in world.gather((at, part)):
                        duals[others] = values
                violation, block, seen = violation + float(world.sum(found[0])), block + 1, seen + len(at) * world.size
                if streamed:
                    job.progress.update(name, seen, passes * len(rows), f"pass {done + 1}/{passes}")
                    if timer.due():
                        world.first(save)
                    if timer.stopping:
                        break
            else:
                done, block, mean, violation = done + 1, 0, violation / len(rows), 0.0
                job.board.scalars(stage, {"violation": mean}, done)
                if mean < tolerance:
                    break
    if not np.isfinite(weights).all():
        raise InputError(f"The solver overflowed with model.c={c}. Lower it.")
    return layout.finish(weights), done
