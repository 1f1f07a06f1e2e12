"""The three networks as they are usually written: the tests' oracle, and the benchmarks' baseline.

`translate` renames and reshapes the weights of gramnet's network, or its gradients, to fit.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from gramnet.config.models import CharCnn, Lstm, WordCnn

Weights = dict[str, Tensor]


def mlp(features: int, hidden: tuple[int, ...], classes: int, dropout: float = 0.0) -> nn.Sequential:
    sizes = [features, *hidden]
    layers = [m for a, b in zip(sizes, hidden, strict=False) for m in (nn.Linear(a, b), nn.ReLU(), nn.Dropout(dropout))]
    return nn.Sequential(*layers, nn.Linear(sizes[-1], classes))


def head_weights(ours: Weights) -> Weights:
    layers = [name.removesuffix(".bias") for name in ours if name.startswith("head.") and name.endswith(".bias")]
    return {
        f"head.{3 * i}.{kind}": ours[f"{layer}.{kind}"] for i, layer in enumerate(layers) for kind in ("weight", "bias")
    }


class TextbookWordCnn(nn.Module):
    def __init__(self, settings: WordCnn, words: int, classes: int) -> None:
        super().__init__()
        self.settings, self.widths = settings, sorted(settings.kernel_sizes, reverse=True)
        self.embedding = nn.Embedding(words, settings.dim)
        self.convolutions = nn.ModuleList(nn.Conv1d(settings.dim, settings.filters, k) for k in self.widths)
        self.dropout = nn.Dropout(settings.dropout)
        self.head = mlp(settings.filters * len(self.widths), settings.hidden, classes)

    def forward(self, ids: Tensor) -> Tensor:
        pad, live = self.widths[0] - 1, ids != 0
        x = F.pad((self.embedding(ids) * live[..., None]).transpose(1, 2), (pad, pad))
        pooled = []
        for width, convolution in zip(self.widths, self.convolutions, strict=True):
            features = F.relu(convolution(x))
            windows = (live.sum(1, keepdim=True) + 2 * pad - width + 1).clamp(min=1)
            own = torch.arange(features.shape[2], device=ids.device) < windows
            pooled.append((features * own[:, None]).max(2).values)
        return self.head(self.dropout(torch.cat(pooled, 1)))

    def translate(self, ours: Weights) -> Weights:
        count = self.settings.filters
        taps = ours["taps"].split([count * sum(k > back for k in self.widths) for back in range(self.widths[0])])
        weights = {"embedding.weight": ours["table.tuned.weight"]}
        for i, width in enumerate(self.widths):
            mine = slice(i * count, (i + 1) * count)
            weights[f"convolutions.{i}.weight"] = torch.stack([tap[mine] for tap in taps[:width][::-1]], 2)
            weights[f"convolutions.{i}.bias"] = ours["bias"][mine]
        return weights | head_weights(ours)


class TextbookCharCnn(nn.Module):
    def __init__(self, settings: CharCnn, ids: int, classes: int) -> None:
        super().__init__()
        self.settings, self.ids = settings, ids
        channels = [ids - 1, *[settings.filters] * len(settings.kernel_sizes)]
        self.convolutions = nn.ModuleList(map(nn.Conv1d, channels, channels[1:], settings.kernel_sizes))
        self.head = mlp(settings.filters * settings.frames, settings.hidden, classes, settings.dropout)

    def forward(self, ids: Tensor) -> Tensor:
        x = F.one_hot(F.pad(ids, (0, self.settings.length - ids.shape[1])), self.ids)[..., 1:].float().transpose(1, 2)
        for convolution, pool in zip(self.convolutions, self.settings.pooling, strict=True):
            x = F.relu(convolution(x))
            x = F.max_pool1d(x, pool) if pool > 1 else x
        return self.head(x.transpose(1, 2).flatten(1))

    def translate(self, ours: Weights) -> Weights:
        return {name: value for name, value in ours.items() if name.startswith("conv")} | head_weights(ours)


class TextbookLstm(nn.Module):
    """Packing is needed only for a backward direction. It is so slow on a CPU that it would make a weak baseline."""

    def __init__(self, settings: Lstm, words: int, classes: int) -> None:
        super().__init__()
        self.embedding = nn.Embedding(words, settings.dim)
        self.lstm = nn.LSTM(
            settings.dim, settings.units, settings.layers, batch_first=True, bidirectional=settings.bidirectional
        )
        self.dropout = nn.Dropout(settings.dropout)
        self.head = mlp(settings.units * (1 + settings.bidirectional), settings.hidden, classes)

    def forward(self, ids: Tensor) -> Tensor:
        live, x = ids != 0, self.embedding(ids)
        lengths = live.sum(1).clamp(min=1)
        if self.lstm.bidirectional:
            packed = nn.utils.rnn.pack_padded_sequence(x, lengths.cpu(), batch_first=True, enforce_sorted=False)
            outputs = nn.utils.rnn.pad_packed_sequence(self.lstm(packed)[0], True, total_length=ids.shape[1])[0]
        else:
            outputs = self.lstm(x)[0]
        return self.head(self.dropout((outputs * live[..., None]).sum(1) / lengths[:, None]))

    def translate(self, ours: Weights) -> Weights:
        weights = {"embedding.weight": ours["table.tuned.weight"]}
        for name, value in ours.items():
            if name.startswith(("forwards.", "backwards.")):
                direction, depth, kind = name.split(".")
                weights[f"lstm.{kind[:-1]}{depth}{'_reverse' if direction == 'backwards' else ''}"] = value
        return weights | head_weights(ours)


TEXTBOOK = {"word_cnn": TextbookWordCnn, "char_cnn": TextbookCharCnn, "lstm": TextbookLstm}
