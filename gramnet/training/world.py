"""The processes that train together. With one process, nothing here imports torch."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta
from typing import Any, TypeVar

import numpy as np
from numpy.typing import ArrayLike

from gramnet.config import Training
from gramnet.errors import InputError
from gramnet.runtime.jit import Array

R = TypeVar("R")


@dataclass(frozen=True)
class World:
    rank: int = 0
    size: int = 1
    local_rank: int = 0
    nodes: int = 1

    @property
    def writes(self) -> bool:
        return self.rank == 0

    def sum(self, values: ArrayLike) -> Array:
        """The sum over all ranks."""
        if self.size == 1:
            return np.asarray(values)
        import torch

        array = np.array(values)
        total = torch.from_numpy(array.astype(np.int64) if array.dtype == bool else array)
        torch.distributed.all_reduce(total)
        return total.numpy()

    def gather(self, value: R) -> list[R]:
        import torch

        values: list[Any] = [None] * self.size
        torch.distributed.all_gather_object(values, value)
        return values

    def first(self, action: Callable[[], R]) -> R:
        """Run on the first rank only. Every rank gets its result, or its error."""
        if self.size == 1:
            return action()
        import torch

        outcome: list[Any] = [None, None]
        if self.writes:
            try:
                outcome[0] = action()
            except (InputError, OSError) as error:
                outcome[1] = error
        torch.distributed.broadcast_object_list(outcome, device=torch.device("cpu"))
        if outcome[1]:
            raise outcome[1]
        return outcome[0]


def launched_world(training: Training) -> World | None:
    """The world that torchrun or SLURM's srun started this process in, if any."""
    env = os.environ
    if "WORLD_SIZE" in env and "RANK" in env:
        size = int(env["WORLD_SIZE"])
        return World(
            int(env["RANK"]), size, int(env.get("LOCAL_RANK", 0)), size // int(env.get("LOCAL_WORLD_SIZE", size))
        )
    # The tasks of an srun may be separate runs, so they join only when the config asks for several processes.
    if int(env.get("SLURM_STEP_NUM_TASKS", 1)) > 1 and training.devices * training.nodes > 1:
        return World(*(int(env[f"SLURM_{name}"]) for name in ("PROCID", "STEP_NUM_TASKS", "LOCALID", "STEP_NUM_NODES")))
    return None


@contextmanager
def joined(world: World, training: Training) -> Iterator[None]:
    if world.size == 1:
        yield
        return
    import torch

    if torch.distributed.is_initialized():
        yield
        return
    address = "env://"
    if "RANK" not in os.environ:
        from lightning.pytorch.plugins.environments import SLURMEnvironment

        # Not an instance, which refuses `srun -n 2` for lacking --ntasks-per-node. The ranks are known without that.
        host = SLURMEnvironment.resolve_root_node_address(
            os.environ.get("SLURM_STEP_NODELIST") or os.environ.get("SLURM_NODELIST", "127.0.0.1")
        )
        port = 15_000 + int(os.environ.get("SLURM_JOB_ID", 0)) % 10_000
        address = f"tcp://{os.environ.get('MASTER_ADDR', host)}:{os.environ.get('MASTER_PORT', port)}"
    cuda = training.device in ("auto", "cuda") and torch.cuda.is_available()
    # Ranks wait for each other through whole stages, such as the first one's final evaluation.
    torch.distributed.init_process_group(
        "cpu:gloo,cuda:nccl" if cuda else "gloo", address, timedelta(hours=6), world.size, world.rank
    )
    try:
        yield
    finally:
        torch.distributed.destroy_process_group()
