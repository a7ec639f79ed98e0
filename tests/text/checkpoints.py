"""Writes GPT checkpoints with random weights, of any size."""

import json
import struct

import numpy as np
from safetensors.numpy import save_file

TYPE_CODES = {"int8": 0, "float16": 1, "float32": 2}
GPT2_SMALL = {"layers": 12, "width": 768, "vocabulary": 50257, "context": 1024}
CPM1 = {"layers": 32, "width": 2560, "vocabulary": 30000, "context": 1024}


def write_bminf(path, layers, width, vocabulary, context, hollow=False):
    """A hollow checkpoint is all zeros, and takes no time or disk space."""
    random = np.random.default_rng(0)

    def floats(*shape, mean=0.0, spread=0.02):
        return "float16", shape, lambda: mean + spread * random.standard_normal(shape, "f4")

    def norm():
        return {"weight": floats(width, mean=1, spread=0.1), "bias": floats(width)}

    def linear(name, bias, *shape):
        scale = 1 / (73 * shape[-1] ** 0.5)
        return {
            name: ("int8", shape, lambda: random.integers(-128, 128, shape, "i1")),
            f"{name}_scale": floats(*shape[:-1], 1, mean=scale, spread=scale / 10),
            bias: floats(*shape[:-1]),
        }

    block = {
        "layer_nrom_before_self_attn": norm(),
        "self_attention": linear("w_project_qkv", "w_project_bias", 3, width, width)
        | linear("w_out", "w_out_bias", width, width),
        "layer_nrom_before_ff": norm(),
        "dense_gelu_dense": {
            "wi": linear("weight", "weight_bias", 4 * width, width),
            "wo": linear("weight", "weight_bias", width, 4 * width),
        },
    }
    model = {
        "input_embedding": {"weight": floats(vocabulary, width)},
        "position_embedding": {"weight": floats(context, width)},
        "input_mask": {},
        "layers": {str(layer): block for layer in range(layers)},
        "encoder_final_layer_nrom": norm(),
    }
    with path.open("wb") as file:
        write_layer(file, model, hollow)
        file.truncate()
    return path


def write_layer(file, layer, hollow):
    """A layer maps each name to a sublayer, or to a tensor's type, shape and maker."""
    parameters = {name: part for name, part in layer.items() if isinstance(part, tuple)}
    file.write(struct.pack("<II", len(parameters), len(layer) - len(parameters)))
    for name, part in (parameters | layer).items():
        file.write(struct.pack("<I", len(name)) + name.encode())
        if name not in parameters:
            write_layer(file, part, hollow)
            continue
        dtype, shape, make = part
        size = np.prod(shape) * np.dtype(dtype).itemsize
        file.write(struct.pack(f"<B{len(shape)}IIB", len(shape), *shape, size, TYPE_CODES[dtype]))
        if hollow:
            file.seek(size, 1)
        else:
            file.write(make().astype(dtype).data)


def gpt2_tensors(layers=2, width=32, vocabulary=300, context=48):
    random = np.random.default_rng(1)
    shapes = {"wte.weight": (vocabulary, width), "wpe.weight": (context, width)}
    parts = {"ln_f": (width,)}
    for layer in range(layers):
        parts |= {
            f"h.{layer}.ln_1": (width,),
            f"h.{layer}.attn.c_attn": (width, 3 * width),
            f"h.{layer}.attn.c_proj": (width, width),
            f"h.{layer}.ln_2": (width,),
            f"h.{layer}.mlp.c_fc": (width, 3 * width),
            f"h.{layer}.mlp.c_proj": (3 * width, width),
        }
    for name, shape in parts.items():
        shapes |= {f"{name}.weight": shape, f"{name}.bias": shape[-1:]}
    return {
        f"transformer.{name}": random.normal("ln_" in name and "weight" in name, 0.2, shape).astype(
            np.float32
        )
        for name, shape in shapes.items()
    }


def write_gpt2(folder, tensors=None, shards=1, **settings):
    """Write a Hugging Face folder, and return its config.json."""
    folder.mkdir(parents=True, exist_ok=True)
    tensors = tensors or gpt2_tensors()
    names = (
        [f"model-{n}.safetensors" for n in range(shards)] if shards > 1 else ["model.safetensors"]
    )
    places = {key: names[index % shards] for index, key in enumerate(tensors)}
    for name in names:
        save_file({key: tensors[key] for key in tensors if places[key] == name}, folder / name)
    if shards > 1:
        (folder / "model.safetensors.index.json").write_text(json.dumps({"weight_map": places}))
    config = {"model_type": "gpt2", "n_embd": 32, "n_head": 2, "n_layer": 2, "eos_token_id": None}
    (folder / "config.json").write_text(json.dumps(config | settings))
    return folder / "config.json"
