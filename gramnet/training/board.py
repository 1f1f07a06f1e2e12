"""TensorBoard events, through TensorBoard's own writer, which needs no torch."""

import copy
import io
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

PICTURED_CLASSES = 100


class Board:
    """Writes nothing where there is no folder."""

    def __init__(self, folder: Path | None = None) -> None:
        self.prefix = ""
        self.writer = None
        if folder:
            from tensorboard.summary.writer.event_file_writer import EventFileWriter

            self.writer = EventFileWriter(str(folder), max_queue_size=1000, flush_secs=5)

    def under(self, name: str) -> "Board":
        """The same file, with tags that start with this name."""
        board = copy.copy(self)
        board.prefix = f"{name}/"
        return board

    def scalars(self, group: str, values: Mapping[str, float], step: int) -> None:
        self._write(
            [{"tag": f"{self.prefix}{group}/{name}", "simple_value": value} for name, value in values.items()], step
        )

    def hyperparameters(self, settings: Mapping[str, Any]) -> None:
        if self.writer:
            from tensorboard.plugins.hparams.summary_v2 import hparams_pb

            flat = {f"{section}.{key}": value for section, values in settings.items() for key, value in values.items()}
            plain = {key: value if isinstance(value, int | float) else str(value) for key, value in flat.items()}
            self._write(hparams_pb(plain).value, 0)

    def confusion(self, tag: str, matrix: Sequence[Sequence[int]] | None, labels: Sequence[str]) -> None:
        if self.writer and matrix:
            picture, encoded = _draw(np.array(matrix), labels), io.BytesIO()
            picture.save(encoded, "PNG")
            image = {"width": picture.width, "height": picture.height, "encoded_image_string": encoded.getvalue()}
            self._write([{"tag": tag, "image": image}], 0)

    def close(self) -> None:
        if self.writer:
            self.writer.close()

    def _write(self, values: Any, step: int) -> None:
        if self.writer:
            from tensorboard.compat.proto.event_pb2 import Event

            self.writer.add_event(Event(wall_time=time.time(), step=step, summary={"value": values}))


def _draw(matrix: Any, labels: Sequence[str]) -> Any:
    """True classes down, predicted across, each cell shaded by its share of the row."""
    from PIL import Image, ImageDraw, ImageFont

    shares = matrix / np.maximum(matrix.sum(1, keepdims=True), 1)
    colours = (255 - shares[..., None] * np.array([235, 170, 95])).astype(np.uint8)
    if len(labels) > PICTURED_CLASSES:
        return Image.fromarray(colours)
    cell, font = min(max(480 // len(labels), 18), 96), ImageFont.load_default(14)
    # The built-in font has only Latin letters. Other labels go by their number, in the order of metrics.json.
    names = [
        f"{label[:28] if label.isascii() and label.isprintable() else ''} {i}" for i, label in enumerate(labels, 1)
    ]
    left, top, side = int(max(*map(font.getlength, names), 30)) + 16, 48, cell * len(labels)
    picture = Image.new("RGB", (left + side + 8, top + side + 8), "white")
    picture.paste(Image.fromarray(colours).resize((side, side), Image.Resampling.NEAREST), (left, top))
    draw = ImageDraw.Draw(picture)
    draw.text((left, 6), "predicted", "black", font)
    draw.text((8, top - 20), "true", "black", font)
    for i, name in enumerate(names):
        middle = i * cell + cell // 2
        draw.text((left - 8, top + middle), name, "black", font, "rm")
        draw.text((left + middle, top - 6), str(i + 1), "black", font, "ms")
        for j in np.flatnonzero(matrix[i]).tolist() if cell >= 32 else ():
            ink = "white" if shares[i, j] > 0.5 else "black"
            draw.text((left + j * cell + cell // 2, top + middle), str(matrix[i, j]), ink, font, "mm")
    return picture
