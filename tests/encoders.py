"""A tiny random BERT, written without transformers, whose import takes seconds."""

import json
import string
from pathlib import Path

import numpy as np
from safetensors.numpy import save_file

WIDTH, POSITIONS = 32, 66


def tiny_encoder(folder, words, layers=2, **more):
    (folder := Path(folder)).mkdir(parents=True, exist_ok=True)
    letters = string.ascii_lowercase + string.digits
    vocabulary = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *words, *letters, *(f"##{each}" for each in letters)]
    (folder / "vocab.txt").write_text("\n".join(vocabulary), "utf-8")
    config = {"model_type": "bert", "vocab_size": len(vocabulary), "max_position_embeddings": POSITIONS}
    config |= {"hidden_size": WIDTH, "intermediate_size": WIDTH, "num_hidden_layers": layers, "num_attention_heads": 2}
    (folder / "config.json").write_text(json.dumps(config | more))
    random, weights, norms = np.random.default_rng(0), {}, ["embeddings"]
    for name, rows, spread in (("word", len(vocabulary), 1), ("position", POSITIONS, 0.1), ("token_type", 2, 0.1)):
        weights[f"embeddings.{name}_embeddings.weight"] = random.normal(0, spread, (rows, WIDTH))
    for layer in (f"encoder.layer.{number}" for number in range(layers)):
        norms += [f"{layer}.attention.output", f"{layer}.output"]
        products = [f"attention.self.{name}" for name in ("query", "key", "value")]
        for name in (*products, "attention.output.dense", "intermediate.dense", "output.dense"):
            weights[f"{layer}.{name}.weight"] = random.normal(0, 0.05, (WIDTH, WIDTH))
            weights[f"{layer}.{name}.bias"] = random.normal(0, 0.05, WIDTH)
    for name in norms:
        weights |= {f"{name}.LayerNorm.weight": np.ones(WIDTH), f"{name}.LayerNorm.bias": np.zeros(WIDTH)}
    save_file({name: array.astype(np.float32) for name, array in weights.items()}, folder / "model.safetensors")
    return str(folder)
