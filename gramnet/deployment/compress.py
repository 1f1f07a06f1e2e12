"""Weights of one byte."""

from typing import Any

import numpy as np

_EXACT = ("slope",)  # large numbers whose small differences decide


def quantised(state: Any, key: str = "") -> Any:
    """The state with each large array of floats as bytes and scales. Loading multiplies them out again."""
    if isinstance(state, dict):
        return {name: quantised(value, name) for name, value in state.items()}
    if isinstance(state, list) and state and isinstance(state[0], dict):
        return list(map(quantised, state))
    if key in _EXACT or not (isinstance(state, np.ndarray) and state.dtype == np.float32 and state.size > 1000):
        return state
    # A long row has a scale of its own. Short rows share one, or the scales would outweigh them.
    top = np.abs(state).max(tuple(range(1, state.ndim)) if state[0].size >= 8 else None, keepdims=True)
    scale = np.maximum(top / 126, 1e-7).astype(np.float16)
    return {"$int8": np.rint(state / scale).clip(-127, 127).astype(np.int8), "$scale": scale}
