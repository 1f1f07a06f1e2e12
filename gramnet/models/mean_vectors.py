"""The mean or the sum of a text's word vectors, under a classifier."""

from torch import Tensor, nn

from gramnet.config.models import MeanVectorsSettings
from gramnet.models.layers import Mlp, WordTable
from gramnet.models.registry import network


@network("mean_vectors")
class MeanVectors(nn.Module):
    def __init__(self, words: int, classes: int, settings: MeanVectorsSettings) -> None:
        super().__init__()
        self.mean = settings.pooling == "mean"
        self.table = WordTable(settings, words)
        self.head = Mlp(settings.dim, settings.hidden, classes, settings.dropout)

    def forward(self, ids: Tensor) -> Tensor:  # [B, T] -> [B, classes]
        shares = (ids != 0).float()[:, None]  # [B, 1, T]
        if self.mean:
            shares = shares / shares.sum(2, keepdim=True).clamp(min=1)
        return self.head((shares @ self.table(ids))[:, 0])
