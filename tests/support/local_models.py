"""A real model folder that loads in a moment, for the tests that do not care what the model says."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

from tastetest.client.routing import TINY_MODEL

WIDTH = 64


def untrained_model(folder, *, chats=True):
    """Write one narrow layer of random weights, with the default model's tokenizer. Gives the model's name."""
    pytest.importorskip("mistralrs")
    from huggingface_hub import snapshot_download

    real = snapshot_download(TINY_MODEL.removeprefix("local/"), allow_patterns=["*.json"], ignore_patterns=["*/*"])
    shutil.copytree(real, folder, copy_function=shutil.copyfile, ignore=shutil.ignore_patterns("*.safetensors"))
    config = _edit(
        Path(folder, "config.json"),
        hidden_size=WIDTH,
        intermediate_size=WIDTH,
        num_hidden_layers=1,
        num_attention_heads=1,
        num_key_value_heads=1,
    )
    if not chats:
        _edit(Path(folder, "tokenizer_config.json"), without="chat_template")

    shapes = {"model.embed_tokens": (config["vocab_size"], WIDTH), "model.norm": (WIDTH,)}
    for name in ("input_layernorm", "post_attention_layernorm"):
        shapes[f"model.layers.0.{name}"] = (WIDTH,)
    for name in ("self_attn.q", "self_attn.k", "self_attn.v", "self_attn.o", "mlp.gate", "mlp.up", "mlp.down"):
        shapes[f"model.layers.0.{name}_proj"] = (WIDTH, WIDTH)
    _write_weights(Path(folder, "model.safetensors"), shapes)
    return f"local/{folder}"


def _edit(file, without=None, **changes):
    settings = json.loads(file.read_bytes()) | changes
    settings.pop(without, None)
    file.write_text(json.dumps(settings))
    return settings


def _write_weights(file, shapes):
    """The safetensors format: the length of a JSON header, the header, and the tensors' bytes."""
    draw, header, data = np.random.default_rng(0), {}, b""
    for name, shape in shapes.items():
        start = len(data)
        data += draw.normal(0, 0.1, shape).astype("<f2").tobytes()
        header[f"{name}.weight"] = {"dtype": "F16", "shape": shape, "data_offsets": [start, len(data)]}
    text = json.dumps(header).encode()
    file.write_bytes(len(text).to_bytes(8, "little") + text + data)
