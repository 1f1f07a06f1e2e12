"""The networks' functions in float64 NumPy, one text at a time, from the papers' formulas."""

import numpy as np


def relu(x):
    return np.maximum(x, 0)


def head(weights, x):
    for i in range(sum(name.startswith("head.hidden") for name in weights) // 2):
        x = relu(weights[f"head.hidden.{i}.weight"] @ x + weights[f"head.hidden.{i}.bias"])
    return weights["head.output.weight"] @ x + weights["head.output.bias"]


def convolve(weights, number, x):
    """[positions, channels] to [windows, filters]."""
    filters, bias = weights[f"convolutions.{number}.weight"], weights[f"convolutions.{number}.bias"]
    width = filters.shape[2]
    return np.array([np.einsum("fdk,kd->f", filters, x[i : i + width]) + bias for i in range(len(x) - width + 1)])


def word_cnn(settings, weights, ids, activation=relu):
    pad = max(settings.kernel_sizes) - 1
    x = np.pad(weights["table.tuned.weight"][ids], ((pad, pad if len(ids) or pad else 1), (0, 0)))
    maps = [activation(convolve(weights, number, x)) for number in range(len(settings.kernel_sizes))]
    return head(weights, np.concatenate([each.max(0) for each in maps]))


def char_cnn(settings, weights, ids):
    x = np.eye(len(settings.alphabet) + 1)[np.pad(ids, (0, settings.length - len(ids)))][:, 1:]
    for number, pool in enumerate(settings.pooling):
        x = relu(convolve(weights, number, x))
        x = x[: len(x) // pool * pool].reshape(-1, pool, x.shape[1]).max(1)
    return head(weights, x.reshape(-1))


def lstm(settings, weights, ids):
    def run(name, inputs):
        hidden = cell = np.zeros(settings.units)
        for x in inputs:
            gates = weights[f"{name}.weight_ih_l0"] @ x + weights[f"{name}.weight_hh_l0"] @ hidden
            gates = gates + weights[f"{name}.bias_ih_l0"] + weights[f"{name}.bias_hh_l0"]
            into, forget, _, out = 1 / (1 + np.exp(-gates.reshape(4, -1)))
            cell = forget * cell + into * np.tanh(gates.reshape(4, -1)[2])
            yield (hidden := out * np.tanh(cell))

    x = weights["table.tuned.weight"][ids]
    for depth in range(settings.layers if len(ids) else 0):
        both = [list(run(f"forwards.{depth}", x))]
        both += [list(run(f"backwards.{depth}", x[::-1]))[::-1]] if settings.bidirectional else []
        x = np.concatenate(both, axis=1)
    return head(weights, x.mean(0) if len(ids) else np.zeros(settings.units * (1 + settings.bidirectional)))
