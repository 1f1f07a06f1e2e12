"""Texts to a pretrained encoder's own tokens."""

from dataclasses import replace
from typing import Any

from gramnet.runtime.ragged import Ragged
from gramnet.text.encoders import Encoder, piece_ids, piece_tokenizer
from gramnet.text.folding import fold
from gramnet.text.texts import Texts

CHARACTERS_TO_A_TOKEN = 32  # at the most; a long text's middle is never tokenised


class SubwordEncoder(Encoder):
    """An id is the tokenizer's plus 1, since 0 is padding. A long text keeps its start and its end."""

    def __init__(self, definition: str, prefix: str, limit: int) -> None:
        self.definition, self.prefix, self.limit = definition, prefix, limit
        self.tokenizer = piece_tokenizer(definition)
        self.size = self.tokenizer.get_vocab_size() + 1
        upper, lower = piece_ids(self.tokenizer, ["THE", "the"], special=False)
        self.uncased = upper == lower

    def pieces(self, chunk: Texts) -> list[list[int]]:
        """With the tokenizer's special tokens, and before any cut to the limit."""
        side = CHARACTERS_TO_A_TOKEN * self.limit
        texts = (text if len(text) <= 2 * side else f"{text[:side]} {text[-side:]}" for text in chunk)
        return piece_ids(
            self.tokenizer, [self.prefix + fold(text, self.uncased).strip() for text in texts], special=True
        )

    def whole(self, chunk: Texts) -> Ragged:
        start, end = self.limit // 2, self.limit - self.limit // 2
        rows = [(ids if len(ids) <= self.limit else ids[:start] + ids[-end:]) or [0] for ids in self.pieces(chunk)]
        ids = Ragged.of_lists(rows)
        return replace(ids, values=ids.values + 1)

    def coverage(self, chunk: Texts) -> tuple[int, int]:
        ids = [piece for row in piece_ids(self.tokenizer, list(chunk), special=False) for piece in row]
        return len(ids) - sum(ids.count(self.tokenizer.token_to_id(name)) for name in ("[UNK]", "<unk>")), len(ids)

    def state(self) -> dict[str, Any]:
        return {"tokenizer": self.definition, "prefix": self.prefix}
