"""GGUF files, written by the gguf package."""

import gguf

from tests.support import small_vocabularies

TOKENS = [*small_vocabularies.tokenizer_json()["model"]["vocab"], "<|end|>", "<tool>"]
SMALL = {
    "model": "gpt2",
    "pre": "gpt-2",
    "tokens": TOKENS,
    "merges": small_vocabularies.tokenizer_json()["model"]["merges"],
    "token_type": [1] * 260 + [3, 4],
    "eos_token_id": 260,
}


def write_gguf(path, values, endianess=gguf.GGUFEndian.LITTLE, tensor=None):
    """A key with no dot is one of tokenizer.ggml's. None leaves a key out."""
    writer = gguf.GGUFWriter(path, "llama", endianess=endianess)
    for key, value in values.items():
        if value is not None:
            kind = gguf.GGUFValueType.get_type(value)
            writer.add_key_value(key if "." in key else f"tokenizer.ggml.{key}", value, kind)
    if tensor is not None:
        writer.add_tensor("weights", tensor)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path
