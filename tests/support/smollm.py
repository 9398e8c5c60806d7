# /// script
# dependencies = ["gguf==0.19.0", "huggingface-hub"]
# ///
"""Writes SmolLM2-135M-Instruct (Apache-2.0, by Hugging Face) as GGUF files, without PyTorch.

`uv run --script smollm.py FOLDER` leaves smol-q8.gguf and smol-q4.gguf there.
"""

import json
import sys
from pathlib import Path

import gguf
import numpy as np
from huggingface_hub import hf_hub_download

REPOSITORY = "HuggingFaceTB/SmolLM2-135M-Instruct"
KINDS = {"q8": gguf.GGMLQuantizationType.Q8_0, "q4": gguf.GGMLQuantizationType.Q4_0}


def fetched(name):
    return Path(hf_hub_download(REPOSITORY, name)).read_bytes()


def weights():
    """Each tensor of the safetensors file. BF16 is the upper half of a float32."""
    data = fetched("model.safetensors")
    start = 8 + int.from_bytes(data[:8], "little")
    for name, entry in json.loads(data[8:start]).items():
        if name != "__metadata__":
            first, end = entry["data_offsets"]
            halves = np.frombuffer(data, "<u2", (end - first) // 2, start + first)
            yield name, (halves.astype("<u4") << 16).view("<f4").reshape(entry["shape"])


def interleaved(matrix, heads):
    """llama.cpp rotates neighbouring rows of a head, where Transformers pairs its two halves."""
    return matrix.reshape(heads, 2, -1, matrix.shape[1]).swapaxes(1, 2).reshape(matrix.shape)


def describe(out, config):
    out.add_name("SmolLM2-135M-Instruct")
    out.add_block_count(config["num_hidden_layers"])
    out.add_context_length(config["max_position_embeddings"])
    out.add_embedding_length(config["hidden_size"])
    out.add_feed_forward_length(config["intermediate_size"])
    out.add_head_count(config["num_attention_heads"])
    out.add_head_count_kv(config["num_key_value_heads"])
    out.add_rope_freq_base(config["rope_theta"])
    out.add_layer_norm_rms_eps(config["rms_norm_eps"])

    tokenizer = json.loads(fetched("tokenizer.json"))
    vocabulary, merges = tokenizer["model"]["vocab"], tokenizer["model"]["merges"]
    tokens = sorted(vocabulary, key=vocabulary.get)
    special = {added["content"] for added in tokenizer["added_tokens"]}
    out.add_tokenizer_model("gpt2")
    out.add_tokenizer_pre("smollm")
    out.add_token_list(tokens)
    out.add_token_types(
        [gguf.TokenType.CONTROL if token in special else gguf.TokenType.NORMAL for token in tokens]
    )
    out.add_token_merges([pair if isinstance(pair, str) else " ".join(pair) for pair in merges])
    out.add_bos_token_id(config["bos_token_id"])
    out.add_eos_token_id(config["eos_token_id"])
    out.add_add_bos_token(False)
    out.add_chat_template(json.loads(fetched("tokenizer_config.json"))["chat_template"])


def write(path, kind):
    config = json.loads(fetched("config.json"))
    heads = {"q_proj": config["num_attention_heads"], "k_proj": config["num_key_value_heads"]}
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    partial = path.with_suffix(".partial")
    out = gguf.GGUFWriter(partial, "llama")
    describe(out, config)
    for name, tensor in weights():
        if count := heads.get(name.split(".")[-2]):
            tensor = interleaved(tensor, count)
        renamed = names.get_name(name, try_suffixes=(".weight",))
        if tensor.ndim == 1:
            out.add_tensor(renamed, tensor)
        else:
            out.add_tensor(renamed, gguf.quants.quantize(tensor, kind), raw_dtype=kind)
    out.write_header_to_file()
    out.write_kv_data_to_file()
    out.write_tensors_to_file()
    out.close()
    partial.rename(path)


if __name__ == "__main__":
    folder = Path(sys.argv[1])
    folder.mkdir(parents=True, exist_ok=True)
    for label, kind in KINDS.items():
        write(folder / f"smol-{label}.gguf", kind)
