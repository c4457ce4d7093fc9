"""A GGUF file or a model's folder is refused with a VocabularyError, or it works."""

import base64
import json
import random
import shutil
import struct
import warnings

import fastbpe
from tests.fuzz.vocabularies import check_encoding
from tests.support import small_vocabularies
from tests.support.generated_folders import generated_folder
from tests.support.gguf_files import SMALL, write_gguf
from tests.support.hub_fixtures import pair, write

SIDECARS = ("tokenizer_config.json", "special_tokens_map.json", "added_tokens.json", "config.json")


def _one_rule():
    """Precompiled rules that turn "a" into "b"."""
    units = [0] * 256
    units[0], units[97], units[1] = 0, (97 ^ 1) << 10 | 1 << 8 | 97, 1 << 31
    return struct.pack("<257I", 1024, *units) + b"b\0"


def seeds(folder):
    pieces = ["<unk>", "<s>", "</s>", *(f"<0x{byte:02X}>" for byte in range(256)), "▁", "a", "b", "ab", "▁ab"]
    types = [2, 3, 3, *[6] * 256, *[1] * 5]
    by_scores = {"model": "llama", "tokens": pieces, "token_type": types, "scores": [-0.5] * len(pieces)}
    by_lines = by_scores | {"model": "gemma4", "merges": ["a b", "▁ ab"], "bos_token_id": 1}
    files = [write_gguf(folder / "seed.gguf", values).read_bytes() for values in (SMALL, by_scores, by_lines)]
    folders = [generated_folder(random.Random(seed)) for seed in range(8)]
    sidecars = [json.dumps({name: found.get(name, {}) for name in SIDECARS}).encode() for found in folders]
    return [*files, *sidecars, b"R" + _one_rule()]


def _source(data, folder):
    """The first byte says what the data is: a GGUF file, precompiled rules, or a folder's settings."""
    shutil.rmtree(folder, ignore_errors=True)
    if data.startswith(b"G"):
        return write(folder, {"model.gguf": data})
    if data.startswith(b"R"):
        step = {"type": "Precompiled", "precompiled_charsmap": base64.b64encode(data[1:]).decode()}
        return write(folder, {"tokenizer.json": small_vocabularies.tokenizer_json(normalizer=step)})
    try:
        found = json.loads(data)
        files = {name: found.get(name, {}) for name in SIDECARS}
    except (ValueError, AttributeError, RecursionError):
        files = {SIDECARS[0]: data}
    bare = not any(generic in data for generic in (b"PreTrained", b"phi3"))
    return write(
        folder, files | (pair() if bare else {"tokenizer.json": small_vocabularies.tokenizer_json()})
    )


def run(data, folder):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", UserWarning)
        try:
            encoding = fastbpe.load(_source(data, folder / "model"), cache_bytes=0)
        except fastbpe.VocabularyError:
            return False
    check_encoding(encoding)
    return True
