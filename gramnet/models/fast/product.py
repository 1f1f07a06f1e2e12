"""A matrix product for prediction.

On batches it is 1.2 to 1.5 times as fast as a plain Numba loop, and 0.4 times as fast as NumPy (one Zen 3 core). NumPy
cannot take its place: BLAS's sums change with the number of rows, so a text's scores would depend on its batch mates.
"""

import numpy as np

from gramnet.models.fast.lanes import LANES, add_product, load, repeat, store
from gramnet.runtime.jit import Array, kernel


def for_product(weight: Array) -> Array:
    """[outputs, inputs] to [strips, inputs, 2 * LANES], so that the product reads each strip of outputs in order."""
    padded = np.pad(weight, ((0, -len(weight) % (2 * LANES)), (0, 0)))
    return np.ascontiguousarray(padded.reshape(-1, 2 * LANES, weight.shape[1]).transpose(0, 2, 1))


@kernel
def product(x: Array, strips: Array) -> Array:
    """[rows, outputs], with the outputs rounded up to whole strips."""
    (rows, inputs), outputs = x.shape, len(strips) * 2 * LANES
    out = np.empty((rows, outputs), np.float32)
    for left in range(0, outputs, 2 * LANES):
        for a in range(0, rows, 4):  # four rows by two lanes of sums stay in registers
            b, c, d = min(a + 1, rows - 1), min(a + 2, rows - 1), min(a + 3, rows - 1)
            a0 = a1 = b0 = b1 = c0 = c1 = d0 = d1 = repeat(0)
            for i in range(inputs):
                w0, w1 = (
                    load(strips, left * inputs + 2 * LANES * i),
                    load(strips, left * inputs + 2 * LANES * i + LANES),
                )
                xa, xb, xc, xd = repeat(x[a, i]), repeat(x[b, i]), repeat(x[c, i]), repeat(x[d, i])
                a0, a1, b0, b1 = (
                    add_product(a0, xa, w0),
                    add_product(a1, xa, w1),
                    add_product(b0, xb, w0),
                    add_product(b1, xb, w1),
                )
                c0, c1, d0, d1 = (
                    add_product(c0, xc, w0),
                    add_product(c1, xc, w1),
                    add_product(d0, xd, w0),
                    add_product(d1, xd, w1),
                )
            for row, first, second in ((a, a0, a1), (b, b0, b1), (c, c0, c1), (d, d0, d1)):
                store(out, row * outputs + left, first)
                store(out, row * outputs + left + LANES, second)
    return out
