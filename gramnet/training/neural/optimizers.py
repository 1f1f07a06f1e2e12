"""The optimisers and the learning-rate schedule. A word table is updated only in the rows that a batch touched."""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor, nn

from gramnet.config import Training
from gramnet.errors import InputError, undamaged
from gramnet.models.layers import word_vectors
from gramnet.runtime.jit import Array, kernel

RHO, EPSILON = 0.95, 1e-6  # Kim's Adadelta
_HALVINGS = 10


class RowAdagrad(torch.optim.Optimizer):
    """Adagrad with one accumulator for each row. A row with no gradient stays as it is, so sparse and dense agree."""

    def __init__(self, table: Tensor, lr: Any) -> None:
        super().__init__([table], {"lr": lr})
        self.state[table]["squares"] = table.new_zeros(len(table))

    @torch.no_grad()
    def step(self, closure: Any = None) -> None:  # type: ignore[override]
        (table,), rate = self.param_groups[0]["params"], self.param_groups[0]["lr"]
        gradient, squares = table.grad, self.state[table]["squares"]
        if gradient.is_sparse:
            _adagrad_rows(
                table.detach().numpy(),
                squares.numpy(),
                gradient._indices()[0].numpy(),
                gradient._values().numpy(),
                rate,
            )
        else:
            squares += torch.linalg.vector_norm(gradient, dim=1).square() / gradient.shape[1]
            table.addcmul_(gradient, (-rate / (squares.sqrt() + 1e-10))[:, None])


@kernel
def _adagrad_rows(table: Array, squares: Array, rows: Array, gradients: Array, rate: float) -> None:
    for i in range(len(rows)):
        gradient, vector = gradients[i], table[rows[i]]
        total = gradient.dtype.type(0)
        for j in range(len(gradient)):
            total += gradient[j] * gradient[j]
        squares[rows[i]] += total / len(gradient)
        scale = gradient.dtype.type(rate / (squares[rows[i]] ** 0.5 + 1e-10))
        for j in range(len(gradient)):
            vector[j] -= scale * gradient[j]


class RowAdadelta(torch.optim.Optimizer):
    """Adadelta on sparse gradients. In a step that misses a row its averages only decay, so that is caught up later."""

    def __init__(self, table: Tensor, lr: float) -> None:
        super().__init__([table], {"lr": lr, "steps": 0})
        self.state[table] |= {name: torch.zeros_like(table) for name in ("squares", "moves")}
        self.state[table]["last"] = table.new_zeros(len(table), 1)

    @torch.no_grad()
    def step(self, closure: Any = None) -> None:  # type: ignore[override]
        group = self.param_groups[0]
        (table,), state = group["params"], self.state[group["params"][0]]
        rows, gradient = table.grad._indices()[0], table.grad._values()
        missed = RHO ** (group["steps"] - state["last"][rows])
        squares = (state["squares"][rows] * missed).lerp_(gradient.square(), 1 - RHO)
        moves = state["moves"][rows] * missed
        move = ((moves + EPSILON) / (squares + EPSILON)).sqrt_().mul_(gradient)
        table.index_add_(0, rows, move, alpha=-group["lr"])
        group["steps"] += 1
        state["squares"][rows], state["moves"][rows] = squares, moves.lerp_(move.square(), 1 - RHO)
        state["last"][rows] = group["steps"]


class Combined(torch.optim.Optimizer):
    """Several optimisers as one, which is what Lightning's automatic optimisation takes. They share their groups."""

    def __init__(self, parts: list[torch.optim.Optimizer]) -> None:
        self.parts = parts
        super().__init__([group for part in parts for group in part.param_groups], {})

    def step(self, closure: Any = None) -> Any:
        loss = closure() if closure else None
        for part in self.parts:
            part.step()
        return loss

    def state_dict(self) -> dict[str, Any]:
        return {"parts": [part.state_dict() for part in self.parts]}

    def load_state_dict(self, saved: dict[str, Any]) -> None:
        if len(saved["parts"]) != len(self.parts):
            raise InputError(
                "The checkpoint was saved on another kind of device, where Adadelta keeps its state differently. "
                "Resume with the training.device that the run began on."
            )
        for part, state in zip(self.parts, saved["parts"], strict=True):
            with undamaged("The checkpoint's optimiser", "Delete the checkpoint to start this stage again."):
                _load_progress(part, state)
        self.param_groups = [group for part in self.parts for group in part.param_groups]


def make_optimizer(network: nn.Module, training: Training, device: torch.device, capturable: bool) -> Combined:
    factors = getattr(network, "rate_factors", {}) if training.optimizer == "adamw" else {}
    table = word_vectors(network)
    by_rows = table is not None and table.weight.requires_grad and (table.sparse or training.optimizer == "adamw")
    groups: dict[float, list[Tensor]] = {}
    for name, parameter in network.named_parameters():
        if parameter.requires_grad and not (table and by_rows and parameter is table.weight):
            groups.setdefault(factors.get(name, 1.0), []).append(parameter)
    rate = training.learning_rate or 0.0
    dense = [{"params": parameters, "lr": rate * factor} for factor, parameters in groups.items()]
    fused = device.type != "mps"
    optimizers: list[torch.optim.Optimizer]
    if training.optimizer == "adamw":
        optimizers = [
            torch.optim.AdamW(dense, weight_decay=training.weight_decay or 0.0, fused=fused, capturable=capturable)
        ]
    elif training.optimizer == "adadelta":
        optimizers = [torch.optim.Adadelta(dense, rho=RHO, eps=EPSILON, capturable=capturable)]
    else:
        optimizers = [torch.optim.SGD(dense, momentum=training.momentum, fused=fused)]
    if table and by_rows:
        adagrad = training.optimizer == "adamw"
        optimizers.append(
            RowAdagrad(table.weight, training.vector_learning_rate) if adagrad else RowAdadelta(table.weight, rate)
        )
    return Combined(optimizers)


def _load_progress(optimizer: torch.optim.Optimizer, saved: dict[str, Any]) -> None:
    """How an optimiser runs belongs to this device, not to the one that saved it, so only its progress is loaded."""
    fresh = optimizer.state_dict()
    for group, old in zip(fresh["param_groups"], saved["param_groups"], strict=True):
        group |= {key: float(old[key]) for key in ("lr", "steps") if key in old}
    parameters = [parameter for group in optimizer.param_groups for parameter in group["params"]]
    for number, values in saved["state"].items():
        for name, value in values.items():  # fused updates and kernels trust these shapes
            like = fresh["state"].get(number, {}).get(name, parameters[number])
            if value.shape != (() if name == "step" else like.shape):
                raise ValueError(f"the optimiser's '{name}' has another shape")
            if value.ndim:  # and its layout, which another device's weights may not share
                values[name] = torch.empty_like(like).copy_(value)
    optimizer.load_state_dict({"state": saved["state"], "param_groups": fresh["param_groups"]})


def rate_share(training: Training, step: int, steps_per_epoch: int) -> float:
    """The learning rate at a step, as a share of its peak."""
    if training.schedule == "constant":
        return 1.0
    if training.schedule == "halving":
        return 0.5 ** min(step // (steps_per_epoch * training.halve_every), _HALVINGS)
    total = steps_per_epoch * (training.epochs or 1)
    warmup = int(training.warmup * total)
    return (step + 1) / (warmup + 1) if step < warmup else (total - step) / (total - warmup)


@torch.no_grad()
def clip_gradients(parameters: Iterable[Tensor], most: float) -> None:
    """torch's own clipping refuses sparse gradients."""
    gradients = [p.grad._values() if p.grad.is_sparse else p.grad for p in parameters if p.grad is not None]
    scale = (most / (nn.utils.get_total_norm(gradients) + 1e-6)).clamp(max=1.0)
    for gradient in gradients:
        gradient.mul_(scale)
