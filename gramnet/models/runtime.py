"""Building a torch network, choosing its device, and running it for prediction."""

from typing import Any

import numpy as np
import torch
from torch import nn

from gramnet import limits
from gramnet.errors import InputError
from gramnet.models.fast.agreement import accelerate
from gramnet.models.network import Forward
from gramnet.models.registry import build
from gramnet.runtime.jit import Array
from gramnet.runtime.torch_state import GENERATOR_LOCK, full_precision


def choose_device(name: str) -> torch.device:
    available: dict[str, Any] = {
        "cuda": torch.cuda.is_available,
        "mps": torch.backends.mps.is_available,
        "cpu": lambda: True,
    }
    if name == "auto":
        name = next(kind for kind, present in available.items() if present())
    elif name not in available or not available[name]():
        raise InputError(f"The device is '{name}', but torch {torch.__version__} finds none here. Use auto or cpu.")
    return torch.device(name)


def outline(settings: Any, ids: int, classes: int) -> nn.Module:
    """The network, once it is known to be within the limit. A built-in one has shapes but no memory.

    A user's constructor may work out tensors that are not saved, so it runs for real.
    """
    with GENERATOR_LOCK, torch.random.fork_rng([]), torch.device("meta" if settings.home else "cpu"):
        network = build(settings, ids, classes)
    limits.check_weights(sum(p.numel() for p in network.parameters()), "Lower the sizes in the model section.")
    return network


def load_network(settings: Any, weights: dict[str, Array], ids: int, classes: int, device: str = "cpu") -> nn.Module:
    network, tensors = outline(settings, ids, classes), {}
    for name, like in network.state_dict().items():
        if name not in weights or weights[name].shape != like.shape:
            raise ValueError(
                f"the {settings.name} network has a weight '{name}' of {list(like.shape)}, and this has not"
            )
        tensors[name] = torch.from_numpy(np.require(weights[name], None, ["C", "W"])).to(like.dtype)
    network.load_state_dict(tensors, assign=True)
    accelerate(network.to(device).eval(), settings, predicting=True)
    return network


def torch_forward(
    settings: Any, weights: dict[str, Array], ids: int, classes: int, device: str
) -> tuple[Forward, bool]:
    """The prediction function, and whether it runs on a GPU."""
    chosen = choose_device(device)
    return as_forward(load_network(settings, weights, ids, classes, chosen.type), chosen), chosen.type != "cpu"


def as_forward(network: nn.Module, device: torch.device) -> Forward:
    def forward(ids: Array) -> Array:
        with torch.no_grad(), full_precision(device):
            return network(torch.from_numpy(ids).to(device)).cpu().numpy()

    return forward
