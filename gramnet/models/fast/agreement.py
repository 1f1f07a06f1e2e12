"""Whether an accelerator computes the function of a network, which someone may have edited or subclassed.

Both run on a miniature of the network. Its random weights are large, so that a limit or a curve cannot hide.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn

from gramnet.models.char_cnn import CharCnn
from gramnet.models.fast.char_cnn import Trimmed
from gramnet.models.fast.word_cnn import Projected
from gramnet.models.registry import build
from gramnet.models.word_cnn import WordCnn
from gramnet.runtime.torch_state import GENERATOR_LOCK, full_precision

IDS, CLASSES = 23, 3
_ACCELERATORS: dict[type, Any] = {WordCnn: Projected, CharCnn: Trimmed}


def accelerate(network: nn.Module, settings: Any) -> bool:
    """Put an accelerator in the place of this module's `forward`, if there is one that agrees with it."""
    accelerator = next((found for kind, found in _ACCELERATORS.items() if isinstance(network, kind)), None)
    if accelerator is None or not agrees(settings, accelerator, _in_torch):
        return False
    network.forward = accelerator(network, settings)  # type: ignore[method-assign]
    return True


def lay_out(network: nn.Module, training: bool) -> None:
    """Arrange the weights in memory as any accelerator likes them. Only for a CPU: MPS may misread them so."""
    if isinstance(fast := network.forward, Projected | Trimmed):
        fast.lay_out(training)


def agrees(settings: Any, accelerator: Any, check: Callable[[Any, nn.Module, Any, Tensor], None]) -> bool:
    """`check` raises where the accelerator differs, given the miniature's settings, the miniature and some ids."""
    small = accelerator.miniature(settings)
    longest = min(getattr(small, "length", None) or small.max_tokens, 400)
    with _undisturbed():
        try:
            network = build(small, IDS, CLASSES)
            for parameter in network.parameters():
                inputs = parameter[0].numel() if parameter.ndim > 1 else 1
                parameter.data.normal_(0.02, 3 / inputs**0.5)
            for lengths in ([0, 1, 2, 9], [3, longest]):
                ids = torch.randint(1, IDS, (len(lengths), min(max(lengths), longest)))
                check(small, network, accelerator, ids * (torch.arange(ids.shape[1]) < torch.tensor(lengths)[:, None]))
        except Exception:  # a changed network may not even have the parts that the accelerator expects
            return False
    return True


def assert_close(found: Tensor, expected: Tensor) -> None:
    if found.shape != expected.shape or not (found - expected).abs().max() <= 1e-4 * expected.abs().max():
        raise AssertionError


def _in_torch(settings: Any, network: nn.Module, accelerator: Any, ids: Tensor) -> None:
    """Outputs and gradients in training, from the same random draws, and then outputs in prediction."""
    fast, results = accelerator(network, settings), []
    for forward in (fast, network):
        torch.default_generator.manual_seed(1)
        network.train()
        scores = forward(ids)
        tuned = [parameter for parameter in network.parameters() if parameter.requires_grad]
        gradients = torch.autograd.grad(scores, tuned, torch.randn(scores.shape), materialize_grads=True)
        with torch.no_grad():
            network.eval()
            results.append([scores, forward(ids), *gradients])
    for found, expected in zip(*results, strict=True):
        assert_close(found, expected)


@contextmanager
def _undisturbed() -> Iterator[None]:
    with (
        GENERATOR_LOCK,
        torch.random.fork_rng([]),
        torch.inference_mode(False),
        torch.enable_grad(),
        full_precision(torch.device("cpu")),
    ):
        torch.default_generator.manual_seed(0)
        yield
