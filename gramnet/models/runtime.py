"""Building a torch network, choosing its device, and running it for prediction."""

import logging
from typing import Any

import numpy as np
import torch
from torch import nn

from gramnet import limits
from gramnet.errors import TrainingError
from gramnet.models.fast.agreement import accelerate, lay_out
from gramnet.models.network import Forward, batch_width
from gramnet.models.registry import build
from gramnet.runtime.devices import choose_device, disagreement, is_out_of_memory, on_the_cpu, one_at_a_time
from gramnet.runtime.jit import Array
from gramnet.runtime.torch_state import GENERATOR_LOCK, full_precision
from gramnet.text.encoders import Encoder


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
    accelerate(network.to(device).eval(), settings)
    if device == "cpu":
        lay_out(network, training=False)
    return network


def probe_ids(settings: Any, ids: int, limit: int) -> torch.Tensor:
    """A batch of texts of several lengths, to try a device with."""
    width = batch_width(40, settings, limit)
    drawn = np.random.default_rng(0).integers(1, ids, (4, width))
    return torch.from_numpy(drawn * (np.arange(width) < np.array([[width], [17], [3], [1]])))


def torch_forward(
    settings: Any, weights: dict[str, Array], encoder: Encoder, classes: int, asked: str
) -> tuple[Forward, bool]:
    """The prediction function, and whether it runs on a GPU."""
    tell = logging.getLogger("gramnet").warning
    device, network = choose_device(asked, 1, tell), load_network(settings, weights, encoder.size, classes)
    if asked == "auto" and device.type != "cpu":
        ids = probe_ids(settings, encoder.size, encoder.limit)
        if problem := disagreement(network, ids, device, gradients=False):
            tell(on_the_cpu(device, problem))
            device = torch.device("cpu")
    if device.type != "cpu":  # afresh, since the CPU's form has weights that are not contiguous, which MPS may misread
        with one_at_a_time(device):
            network = load_network(settings, weights, encoder.size, classes, device.type)

    def forward(ids: Array) -> Array:
        try:
            with one_at_a_time(device), torch.no_grad(), full_precision(device):
                return network(torch.from_numpy(ids).to(device)).cpu().numpy()
        except RuntimeError as error:
            if is_out_of_memory(error):
                raise TrainingError(f"The {device.type} device ran out of memory. Use the device cpu.") from None
            raise

    return forward, device.type != "cpu"
