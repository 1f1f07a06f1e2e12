"""training.cuda_graphs: each whole update is captured once for a shape of batch, and then replayed.

These networks are so small for a GPU that launching their kernels takes longer than running them.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from gramnet.errors import TrainingError
from gramnet.runtime.devices import is_out_of_memory
from gramnet.training.neural.data import Batch
from gramnet.training.neural.module import TextModule

MOST_GRAPHS = 128


@dataclass
class _Captured:
    graph: Any
    inputs: Batch
    loss: Tensor


class GraphedTextModule(TextModule):
    """Optimisation is manual, since Lightning's own code cannot run inside a graph."""

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self.automatic_optimization = False
        self.graphs: dict[tuple[int, ...], _Captured | None] = {}

    def on_train_start(self) -> None:
        self.stream, self.pool = torch.cuda.Stream(), torch.cuda.graph_pool_handle()
        for group in self.trainer.optimizers[0].param_groups:  # the schedule then fills it, and a graph sees that
            group["lr"] = torch.as_tensor(group["lr"], dtype=torch.float32, device=self.device)

    def training_step(self, batch: Batch, index: int) -> Tensor:
        shape = tuple(batch.ids.shape)
        if shape not in self.graphs:
            if len(self.graphs) < MOST_GRAPHS:
                self.graphs[shape] = None
            loss = self._on_own_stream(lambda: self._update(batch))  # the libraries choose kernels, and allocate
        else:
            captured = self.graphs[shape] = self.graphs[shape] or self._capture(Batch(*map(torch.clone, batch)))
            for target, tensor in zip(captured.inputs, batch, strict=True):
                target.copy_(tensor)
            captured.graph.replay()
            loss = captured.loss.clone()
        self.trainer.lr_scheduler_configs[0].scheduler.step()  # type: ignore[call-arg]
        self.log_loss(loss, len(batch.ids))
        return loss

    def release(self) -> None:
        """Left to the garbage collector, a graph holds its memory, and may be freed during a later capture."""
        self.graphs.clear()

    def _update(self, batch: Batch) -> Tensor:
        optimizer, kind = self.trainer.optimizers[0], self.device.type
        with torch.autocast(kind, torch.bfloat16, enabled=torch.is_autocast_enabled(kind), cache_enabled=False):
            loss = self.loss(batch)
        with torch.autocast(kind, enabled=False):
            loss.backward()
            self.on_before_optimizer_step(optimizer)
            optimizer.step()
            optimizer.zero_grad()
            self.constrain()
        return loss.detach()

    def _capture(self, inputs: Batch) -> _Captured:
        # Not `torch.cuda.graph`, which collects garbage and empties the allocator's cache for every capture.
        graph = torch.cuda.CUDAGraph()

        def record() -> Tensor:
            graph.capture_begin(self.pool, capture_error_mode="thread_local")
            try:
                return self._update(inputs)
            finally:
                graph.capture_end()

        try:
            return _Captured(graph, inputs, self._on_own_stream(record))
        except RuntimeError as error:  # an edited network may read a value, which a capture forbids
            if is_out_of_memory(error):
                raise
            raise TrainingError(
                f"The step cannot be captured as a CUDA graph ({str(error)[:200]}). Set training.cuda_graphs=false."
            ) from error

    def _on_own_stream(self, action: Callable[[], Tensor]) -> Tensor:
        torch.cuda.synchronize()
        with torch.cuda.stream(self.stream):
            result = action()
        torch.cuda.synchronize()
        return result
