"""Building a torch network, choosing its device, and running it for prediction."""

from typing import Any

import torch
from torch import nn

from gramnet import limits
from gramnet.errors import InputError
from gramnet.models import module_of, shaped
from gramnet.models.network import Forward
from gramnet.runtime.jit import Array
from gramnet.runtime.torch_state import full_precision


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
    """The network with shapes but no memory, once it is known to be within the limit."""
    with torch.device("meta"):
        network = module_of(settings).Network(settings, ids, classes)
    limits.check_weights(sum(p.numel() for p in network.parameters()), "Lower the sizes in the model section.")
    return network


def load_network(settings: Any, weights: dict[str, Array], ids: int, classes: int) -> nn.Module:
    network = outline(settings, ids, classes)
    tensors = {
        name: torch.from_numpy(shaped(weights[name], *like.shape)) for name, like in network.state_dict().items()
    }
    # Filters go channels-last once, instead of in every convolution.
    tensors |= {name: tensor.mT.contiguous().mT for name, tensor in tensors.items() if tensor.ndim == 3}
    network.load_state_dict(tensors, assign=True)
    return network.eval()


def torch_forward(
    settings: Any, weights: dict[str, Array], ids: int, classes: int, device: str
) -> tuple[Forward, bool]:
    """The prediction function, and whether it runs on a GPU."""
    chosen = choose_device(device)
    return as_forward(load_network(settings, weights, ids, classes).to(chosen), chosen), chosen.type != "cpu"


def as_forward(network: nn.Module, device: torch.device) -> Forward:
    def forward(ids: Array) -> Array:
        with torch.no_grad(), full_precision(device):
            return network(torch.from_numpy(ids).to(device)).cpu().numpy()

    return forward
