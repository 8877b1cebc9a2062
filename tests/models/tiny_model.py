"""A one-layer Llama with random weights, which exercises the real engine without a download."""

import json
import struct

import numpy as np

WIDTH = 256
SHAPES = {
    "model.embed_tokens": (WIDTH * 2, WIDTH),
    "lm_head": (WIDTH * 2, WIDTH),
    "model.norm": (WIDTH,),
    "model.layers.0.input_layernorm": (WIDTH,),
    "model.layers.0.post_attention_layernorm": (WIDTH,),
    **{f"model.layers.0.self_attn.{name}_proj": (WIDTH, WIDTH) for name in "qkvo"},
    **{f"model.layers.0.mlp.{name}_proj": (WIDTH, WIDTH) for name in ("gate", "up", "down")},
}
CONFIG = {
    "architectures": ["LlamaForCausalLM"],
    "hidden_act": "silu",
    "hidden_size": WIDTH,
    "intermediate_size": WIDTH,
    "vocab_size": WIDTH * 2,
    "num_hidden_layers": 1,
    "num_attention_heads": 4,
    "num_key_value_heads": 4,
    "rms_norm_eps": 1e-5,
    "rope_theta": 10000.0,
    "max_position_embeddings": 4096,
    "tie_word_embeddings": False,
}


def write_tiny_model(directory):
    directory.mkdir()
    rng, header, data = np.random.default_rng(0), {}, b""
    for name, shape in SHAPES.items():
        weights = rng.normal(0, 0.1, shape).astype("<f4").tobytes()
        offsets = [len(data), len(data) + len(weights)]
        header[f"{name}.weight"] = {"dtype": "F32", "shape": shape, "data_offsets": offsets}
        data += weights
    header_bytes = json.dumps(header).encode().ljust(4096)
    (directory / "model.safetensors").write_bytes(struct.pack("<Q", len(header_bytes)) + header_bytes + data)
    letters = [chr(code) for code in range(33, 127)]
    vocabulary = [*letters, *(f"w{index}" for index in range(WIDTH * 2 - len(letters) - 1)), "<end>"]
    byte_level = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": False}
    model = {"type": "BPE", "vocab": {token: index for index, token in enumerate(vocabulary)}, "merges": []}
    template = "{{ strftime_now('%c') }}{% for message in messages %}{{ message.content }}{% endfor %}"
    files = {
        "config.json": CONFIG,
        "tokenizer.json": {
            "added_tokens": [],
            "pre_tokenizer": byte_level,
            "decoder": byte_level,
            "model": model,
        },
        "tokenizer_config.json": {"eos_token": "<end>", "chat_template": template},
    }
    for name, content in files.items():
        (directory / name).write_text(json.dumps(content))
    return str(directory)
