"""Runs whose checkpoints and batches were frozen with the first release. Only its public API is used.

With that release installed, `python tests/support/released_runs.py FOLDER` writes checkpoints.json anew.
"""

import json
import shutil
import sys
import zlib
from contextlib import contextmanager
from functools import cache
from itertools import islice
from pathlib import Path
from types import SimpleNamespace

import pyarrow as pa
import pytest

import fastbpe

FROZEN = Path(__file__).parents[1] / "data" / "released-runs"
BYTES = {bytes([byte]): byte for byte in range(256)}
STOPS, FOLLOWING = (1, 7, 23), 6  # the batches before each checkpoint, and those checked after it
SHAPE = {
    "batch_size": 64,
    "seq_len": 512,
    "eos": 256,
    "mask_documents": True,
    "prefetch": 0,
    "num_threads": 1,
}
SHUFFLED = {"shuffle": True, "seed": 3}
RANK = {"rank": 1, "world_size": 2}

# Each run's files, its options for Corpus and for Packer, and its data-loader worker.
RUNS = {
    "in order": (["a.jsonl", "b.jsonl"], {}, {}, None),
    "shuffled": (["a.jsonl", "b.jsonl"], SHUFFLED, {"labels": "unshifted"}, None),
    "ranks and workers": (["a.jsonl"], SHUFFLED | RANK, {"steps": 200}, (2, 3)),
    "weighted": (["a.jsonl", "b.jsonl"], SHUFFLED | {"weights": [3, 1]}, {"steps": 99}, None),
    "best fit": (["a.jsonl"], SHUFFLED | RANK, {"strategy": "best_fit", "flatten": True}, None),
    "many files": (["many"], SHUFFLED | RANK, {}, None),
    "a misnamed file": (["misnamed"], RANK, {}, None),
    "gzip": (["a.jsonl.gz"], SHUFFLED | RANK, {}, None),
    "csv": (["a.csv"], RANK, {"overlong": "truncate"}, None),
    "text": (["a.txt"], SHUFFLED | RANK | {"separator": "\n"}, {}, None),
    "parquet": (["a.parquet"], SHUFFLED | RANK, {"steps": 99}, (0, 2)),
    "megatron": (["megatron"], SHUFFLED | RANK, {"bos": 257}, None),
    "llmc": (["llmc"], RANK, {"steps": 99}, (1, 2)),
    "list": (list, None, {"strategy": "best_fit"}, None),
    "generator": (iter, None, {}, None),
    "table": (pa.array, None, {"steps": 99}, None),
}


def texts(count):
    return [str(i) * (i * i % 211) for i in range(count)]


def lines(documents):
    return "".join(f'{{"text": "{text}"}}\n' for text in documents)


@cache
def encoding():
    specials = {"<eos>": 256, "<bos>": 257}
    return fastbpe.Encoding("bytes", pat_str=r"\d{1,3}|\D", mergeable_ranks=BYTES, special_tokens=specials)


def write_files(folder):
    """Compressed files are frozen too, since their bytes depend on the library that wrote them."""
    documents = texts(8000)
    for name in ("a.jsonl.gz", "a.parquet"):
        shutil.copy(FROZEN / name, folder)
    (folder / "a.jsonl").write_text(lines(documents))
    (folder / "b.jsonl").write_text(lines(documents[:300]))
    (folder / "a.txt").write_text("\n".join(documents))
    (folder / "a.csv").write_text("id,text\n" + "".join(f"0,{text}\n" for text in documents))
    for name in ("many", "misnamed"):
        (folder / name).mkdir()
        for number in range(40):
            (folder / name / f"{number:02}.jsonl").write_text(lines(documents[number::40]))
    (folder / "misnamed" / "01.jsonl").write_text(lines(documents[1::40]), "utf-16")
    for name in ("megatron", "llmc"):
        fastbpe.tokenize(
            encoding(), folder / "a.jsonl", folder / name, format=name, eos=256, shard_size=10**6
        )


def new_packer(name, folder):
    files, corpus, options, _ = RUNS[name]
    source = files(texts(8000)) if corpus is None else fastbpe.Corpus([folder / f for f in files], **corpus)
    return fastbpe.Packer(source, encoding=encoding(), **SHAPE, **options)


@contextmanager
def in_worker(name):
    """Makes this process pass for the run's data-loader worker, without the cost of importing torch."""
    worker = RUNS[name][3]
    info = worker and SimpleNamespace(id=worker[0], num_workers=worker[1])
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(sys.modules, "torch.utils.data", SimpleNamespace(get_worker_info=lambda: info))
        yield


def checksums(batches, count):
    arrays = ([batch[key] for key in ("input_ids", "labels", "position_ids")] for batch in batches)
    return [zlib.crc32(b"".join(array.tobytes() for array in batch)) for batch in islice(arrays, count)]


def freeze(name, folder):
    with in_worker(name):
        packer = new_packer(name, folder)
        packer.set_epoch(1)
        batches, states, found = iter(packer), [], []
        for stop in STOPS:
            found += checksums(batches, stop - len(found))
            states.append(packer.state_dict())
        return {"states": states, "batches": found + checksums(batches, FOLLOWING)}


if __name__ == "__main__":
    write_files(scratch := Path(sys.argv[1]))
    runs = (f"{json.dumps(name)}: {json.dumps(freeze(name, scratch))}" for name in RUNS)
    (FROZEN / "checkpoints.json").write_text("{\n" + ",\n".join(runs) + "\n}\n")
