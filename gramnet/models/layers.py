"""The layers that the networks share."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from gramnet.config.models import WordNetworkSettings
from gramnet.errors import InputError
from gramnet.text.encoders import UNKNOWN


class Mlp(nn.Module):
    def __init__(
        self, features: int, hidden: Sequence[int], classes: int, dropout: float, drop_input: bool = True
    ) -> None:
        super().__init__()
        sizes = [features, *hidden]
        self.hidden = nn.ModuleList(nn.Linear(a, b) for a, b in zip(sizes, hidden, strict=False))
        self.output = nn.Linear(sizes[-1], classes)
        self.dropout, self.drop_input = dropout, drop_input

    def forward(self, x: Tensor, skip: int = 0) -> Tensor:
        """`skip` leaves out the first hidden layers.

        Dropout falls on the input, as in Kim's network, or after each hidden layer, as in Zhang's.
        """
        x = F.dropout(x, self.dropout, self.training and self.drop_input)
        for layer in list(self.hidden)[skip:]:
            x = F.dropout(F.relu(layer(x)), self.dropout, self.training and not self.drop_input)
        return self.output(x)


class WordTable(nn.Module):
    """Word vectors. The padding row is not special here: each network masks its padding."""

    frozen: Tensor | None

    def __init__(self, settings: WordNetworkSettings, words: int) -> None:
        super().__init__()
        bound = settings.init_std * 3**0.5
        start = torch.empty(words, settings.dim).uniform_(-bound, bound)
        self.tuned = nn.Embedding.from_pretrained(start, freeze=settings.tuning == "frozen")
        # Kim's two channels share their filters and add their results, which is the same as adding the vectors.
        self.register_buffer("frozen", start.clone() if settings.tuning == "both" else None)
        self.token_dropout, self.vector_dropout = settings.token_dropout, settings.vector_dropout

    def forward(self, ids: Tensor) -> Tensor:  # [B, T] -> [B, T, D]
        if self.training and self.tuned.sparse:
            vectors, places = self.distinct(ids)
            return F.embedding(places, vectors)
        return self._look_up(self._drop_tokens(ids))

    def distinct(self, ids: Tensor) -> tuple[Tensor, Tensor]:
        """[U, D] the vectors of the batch's distinct tokens, and [B, T] each token's row among them.

        The table's gradient then has one row for each of them, and the optimiser touches no other.
        """
        tokens, places = self._drop_tokens(ids).unique(return_inverse=True)
        return self._look_up(tokens), places

    def _drop_tokens(self, ids: Tensor) -> Tensor:
        if not (self.training and self.token_dropout):
            return ids
        return ids.masked_fill(torch.rand(ids.shape, device=ids.device) < self.token_dropout, UNKNOWN)

    def _look_up(self, ids: Tensor) -> Tensor:
        vectors = self.tuned(ids) if self.frozen is None else self.tuned(ids) + F.embedding(ids, self.frozen)
        if not (self.training and self.vector_dropout):
            return vectors
        # One mask over the channels for the whole batch: a random number for each element costs more than the network.
        return vectors * F.dropout(vectors.new_ones(vectors.shape[-1]), self.vector_dropout)


def word_vectors(network: nn.Module) -> nn.Embedding | None:
    return next((module.tuned for module in network.modules() if isinstance(module, WordTable)), None)


def output_layer(network: nn.Module, classes: int, setting: str) -> nn.Linear:
    """The last linear layer that has a row for each class."""
    layers = [each for each in network.modules() if isinstance(each, nn.Linear) and each.out_features == classes]
    if not layers:
        raise InputError(f"{setting} needs the network to end in an nn.Linear with one output for each class.")
    return layers[-1]
