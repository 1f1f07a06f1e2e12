"""A pretrained encoder, its outputs pooled over the text, and a linear layer."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from gramnet.config.models import TransformerSettings
from gramnet.models.pretrained import encoder_folder, load_backbone

HEAD_RATE = 20.0  # times the encoder's, which starts from far more than the head does
SPREAD = 0.3  # of each entry of a frozen vector


class Head(nn.Module):
    """A frozen encoder's vectors are centred and brought to one length, since some encoders' all point one way."""

    centre: Tensor | None

    def __init__(self, width: int, classes: int, centre: Tensor | None) -> None:
        super().__init__()
        self.output, self.length = nn.Linear(width, classes), SPREAD * width**0.5
        self.register_buffer("centre", centre)

    def forward(self, x: Tensor) -> Tensor:  # [B, D] -> [B, classes]
        return self.output(x if self.centre is None else F.normalize(x - self.centre) * self.length)


class Transformer(nn.Module):
    def __init__(self, settings: TransformerSettings, classes: int, attention: str = "sdpa") -> None:
        super().__init__()
        folder = encoder_folder(settings.encoder or "", settings.revision, weights=True)
        self.backbone, self.settings = load_backbone(folder, settings.dropout, attention), settings
        width = self.backbone.config.hidden_size
        self.head = Head(width, classes, torch.zeros(width) if settings.tuning == "frozen" else None)
        self.rate_factors = {f"head.{name}": HEAD_RATE for name, _ in self.head.named_parameters()}
        self.train()

    def forward(self, ids: Tensor) -> Tensor:  # [B, T] -> [B, classes]
        return self.head(self.pooled(ids))

    def pooled(self, ids: Tensor) -> Tensor:  # [B, T] the tokenizer's ids plus 1, and 0 for padding -> [B, D]
        live = ids != 0  # [B, T]
        tokens = torch.where(live, ids - 1, getattr(self.backbone.config, "pad_token_id", None) or 0)
        x = self.backbone(input_ids=tokens, attention_mask=live.long())[0]  # [B, T, D]
        if self.settings.pooling == "first":
            return x[:, 0]
        return (x * live[..., None]).sum(1) / live.sum(1, keepdim=True)

    def freeze(self) -> None:
        """The weights that are not tuned become buffers, which no optimiser or checkpoint holds."""
        depth, frozen = self.backbone.config.num_hidden_layers, self.settings.frozen_layers or 0
        stacks = [each for each in self.backbone.modules() if isinstance(each, nn.ModuleList) and len(each) == depth]
        tuned = {id(weight) for weight in self.backbone.parameters()}
        for name, part in self.backbone.named_children():
            if name.startswith("pooler") or ("embeddings" in name and not self.settings.tune_embeddings):
                tuned -= set(map(id, part.parameters()))
        tuned -= {id(weight) for stack in stacks[:1] for weight in stack[:frozen].parameters()}
        for module in self.backbone.modules():
            for name, weight in list(module.named_parameters(recurse=False)):
                if id(weight) not in tuned:
                    delattr(module, name)
                    module.register_buffer(name, weight.detach(), persistent=False)


class Probe(nn.Module):
    """A frozen encoder reads each text once. Its head then trains on those vectors, and an id is a row's number."""

    vectors: Tensor

    def __init__(self, vectors: Tensor, trained: slice, bias: Tensor) -> None:
        """The head starts with no weights, and this bias."""
        super().__init__()
        self.head = Head(vectors.shape[1], len(bias), vectors[trained].mean(0))
        nn.init.zeros_(self.head.output.weight)
        self.head.output.bias.data.copy_(bias)
        self.register_buffer("vectors", vectors, persistent=False)

    def forward(self, rows: Tensor) -> Tensor:  # [B, 1] -> [B, classes]
        return self.head(self.vectors[rows[:, 0]])
