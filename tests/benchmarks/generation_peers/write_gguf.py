"""Usage: write_gguf.py WEIGHTS.npz HEADS OUT.gguf. Writes the GPT for llama.cpp, in Q8_0."""

import sys

import gguf
import numpy as np

weights, kind = np.load(sys.argv[1]), gguf.GGMLQuantizationType.Q8_0
vocabulary, width = weights["token_embd.weight"].shape
writer = gguf.GGUFWriter(sys.argv[3], "gpt2")
writer.add_block_count(sum(name.endswith("attn_qkv.weight") for name in weights))
writer.add_context_length(len(weights["position_embd.weight"]))
writer.add_embedding_length(width)
writer.add_feed_forward_length(len(weights["blk.0.ffn_up.weight"]))
writer.add_head_count(int(sys.argv[2]))
writer.add_layer_norm_eps(1e-5)
writer.add_tokenizer_model("none")
writer.add_vocab_size(vocabulary)
for name, values in weights.items():
    if values.ndim == 2 and name != "position_embd.weight":
        writer.add_tensor(name, gguf.quantize(values, kind), raw_dtype=kind)
    else:
        writer.add_tensor(name, values)
writer.write_header_to_file()
writer.write_kv_data_to_file()
writer.write_tensors_to_file()
writer.close()
