"""A matrix product for prediction.

On batches it is 2.9 times as fast as the best plain Numba loop that we found, and level with NumPy (one Zen 3 core).
NumPy cannot take its place: BLAS's sums change with the number of rows, so a text's scores would depend on its mates.
"""

import numpy as np

from gramnet.models.fast.lanes import LANES, add_product, load, repeat, store
from gramnet.runtime.jit import Array, kernel

ROWS = 6  # their sums, a lane of weights and one input fill AVX2's sixteen registers


def for_product(weight: Array) -> Array:
    """[outputs, inputs] to [strips, inputs, LANES], so that the product reads each strip of outputs in order."""
    padded = np.pad(weight, ((0, -len(weight) % LANES), (0, 0)))
    return np.ascontiguousarray(padded.reshape(-1, LANES, weight.shape[1]).transpose(0, 2, 1))


@kernel
def product(x: Array, strips: Array, out: Array) -> Array:
    """Fills `out`, [rows, outputs] with the outputs rounded up to whole strips."""
    (rows, inputs), outputs = x.shape, out.shape[1]
    for left in range(0, outputs, LANES):
        for a in range(0, rows, ROWS):
            last = rows - 1
            b, c, d, e, f = min(a + 1, last), min(a + 2, last), min(a + 3, last), min(a + 4, last), min(a + 5, last)
            sa = sb = sc = sd = se = sf = repeat(0)
            for i in range(inputs):
                w = load(strips, left * inputs + LANES * i)
                sa, sb = add_product(sa, repeat(x[a, i]), w), add_product(sb, repeat(x[b, i]), w)
                sc, sd = add_product(sc, repeat(x[c, i]), w), add_product(sd, repeat(x[d, i]), w)
                se, sf = add_product(se, repeat(x[e, i]), w), add_product(sf, repeat(x[f, i]), w)
            for row, sums in ((a, sa), (b, sb), (c, sc), (d, sd), (e, se), (f, sf)):
                store(out, row * outputs + left, sums)
    return out
