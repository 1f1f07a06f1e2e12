"""Choosing a device. `auto` takes an accelerator only once it has been seen to work."""

import copy
import re
import threading
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch
from torch import Tensor, nn

from gramnet.errors import InputError, first_line
from gramnet.runtime.torch_state import full_precision

TOLERANCE = 2e-3  # of each result's size; fp32 sums in another order stay far within it
_MPS_LOCK = threading.Lock()


def choose_device(name: str, processes: int = 1, tell: Callable[[str], object] = str) -> torch.device:
    """`processes` will each need a device of their own. `tell` hears why `auto` passes one over."""
    present: dict[str, Any] = {
        "cuda": torch.cuda.is_available,
        "mps": torch.backends.mps.is_available,
        "cpu": lambda: True,
    }
    if name != "auto" and (name not in present or not present[name]()):
        raise InputError(f"The device is '{name}', but torch {torch.__version__} finds none here. Use auto or cpu.")
    device = torch.device(next(kind for kind, found in present.items() if found()) if name == "auto" else name)
    if device.type == "cuda" and processes > torch.cuda.device_count():
        raise InputError(
            f"training.devices is {processes}, but this machine has {torch.cuda.device_count()} GPUs. Lower it."
        )
    if not (problem := _unfit(device, processes)):
        return device
    if name != "auto":
        raise InputError(f"The device is '{name}', but {problem}. Use auto or cpu.")
    tell(on_the_cpu(device, problem))
    return torch.device("cpu")


def on_the_cpu(device: torch.device, problem: str) -> str:
    return f"Using the CPU, and not the {device.type} device: {problem}."


def disagreement(network: nn.Module, ids: Tensor, device: torch.device, gradients: bool) -> str | None:
    """What is wrong with one fp32 batch on the device, beside the CPU, if anything. The network is left as it is."""
    expected = _results(network, ids, torch.device("cpu"), gradients)
    try:
        found = _results(network, ids, device, gradients)
    except Exception as error:  # a missing kernel, a driver's fault, or too little memory
        return f"a trial batch failed there ({first_line(error)})"
    for name, wanted in expected.items():
        # By the norm, since a near tie in a ReLU or a maximum may fall the other way for a few entries.
        if not (found[name] - wanted).norm() <= TOLERANCE * (10 if name != "outputs" else 1) * wanted.norm() + 1e-6:
            return f"a trial batch's {name} differ from the CPU's"
    return None


def one_at_a_time(device: torch.device) -> AbstractContextManager[Any]:
    """MPS aborts the process when two threads use it at once."""
    return _MPS_LOCK if device.type == "mps" else nullcontext()


def seed_generators(device: torch.device, seed: int) -> None:
    """`torch.manual_seed` would seed every device, and is slow enough to show in a step."""
    torch.default_generator.manual_seed(seed)
    if device.type == "cuda":
        torch.cuda.default_generators[device.index or 0].manual_seed(seed)
    elif device.type == "mps":
        torch.mps.manual_seed(seed)


def is_out_of_memory(error: RuntimeError) -> bool:
    """MPS raises a plain RuntimeError."""
    return isinstance(error, torch.OutOfMemoryError) or "out of memory" in str(error)


def uses_bf16(precision: str, device: torch.device) -> bool:
    """`auto` takes bf16 only where the hardware has it; emulated, it is slower than fp32."""
    if precision != "auto":
        return precision == "bf16"
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return (
        device.type == "cpu" and torch.cpu._is_avx512_bf16_supported() and torch.ops.mkldnn._is_mkldnn_bf16_supported()
    )


def _unfit(device: torch.device, processes: int) -> str | None:
    if device.type == "mps" and processes > 1:
        return f"it cannot be shared by the {processes} processes of training.devices"
    if device.type == "cuda" and not torch.version.hip:
        built = [int(found[1]) for name in torch.cuda.get_arch_list() if (found := re.match(r"\w+?_(\d+)", name))]
        major, minor = torch.cuda.get_device_capability()
        if built and 10 * major + minor < min(built):
            return f"torch {torch.__version__} has no kernels for this card, which is sm_{major}{minor}"
    return None


def _results(network: nn.Module, ids: Tensor, device: torch.device, gradients: bool) -> dict[str, Tensor]:
    with one_at_a_time(device), full_precision(device), torch.set_grad_enabled(gradients):
        twin = copy.deepcopy(network).to(device).eval()  # two devices would not make the same random draws
        for parameter in twin.parameters():
            parameter.data = parameter.data.contiguous()
        for module in twin.modules():
            if isinstance(module, nn.RNNBase):  # cuDNN has a backward pass only in training mode
                module.train(gradients).dropout = 0.0
        outputs = twin(ids.to(device))
        if gradients:
            outputs.sin().sum().backward()
        found = {f"gradients of {name}": p.grad for name, p in twin.named_parameters() if p.grad is not None}
        return {name: value.detach().cpu() for name, value in ({"outputs": outputs} | found).items()}
