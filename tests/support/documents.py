"""Small files of documents, in every format."""

import bz2
import csv
import gzip
import io
import json
import lzma
import random

import pyarrow as pa
import pyarrow.parquet as pq

from fastbpe._documents.streams import compression_module

zstd = compression_module("zstd", "the tests' files")

TEXTS = ["plain", "", 'two\nlines, "quoted"; \\ \t|', "中文 😀 é", "a\u2028b\x85c\x0bd", " spaced "]
COMPRESSORS = {".gz": gzip.compress, ".zst": zstd.compress, ".bz2": bz2.compress, ".xz": lzma.compress}


def jsonl(texts, ascii_only=False):
    lines = (json.dumps({"id": i, "text": t}, ensure_ascii=ascii_only) + "\n" for i, t in enumerate(texts))
    return "".join(lines)


def table(texts, separator=","):
    out = io.StringIO()
    csv.writer(out, delimiter=separator, lineterminator="\n").writerows([("id", "text"), *enumerate(texts)])
    return out.getvalue()


def write(path, texts, rows=7):
    """Saves the texts in the format of the path's suffix."""
    columns = pa.table({"id": range(len(texts)), "text": texts})
    if path.suffix == ".parquet":
        pq.write_table(columns, path, row_group_size=rows)
    elif path.suffix in (".arrow", ".arrows"):
        with (pa.ipc.new_file if path.suffix == ".arrow" else pa.ipc.new_stream)(path, columns.schema) as out:
            out.write_table(columns, max_chunksize=rows)
    else:
        content = table(texts) if ".csv" in path.suffixes else jsonl(texts)
        path.write_bytes(COMPRESSORS.get(path.suffix, bytes)(content.encode()))
    return path


def saved(tmp_path, name, content):
    (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return tmp_path / name


def numbered(count, name="doc"):
    rng = random.Random(count)
    return [f"{name} {i} " + "é word" * rng.randrange(20) for i in range(count)]


NAMES = ["a.jsonl", "a.jsonl.gz", "a.jsonl.zst", "a.csv", "a.parquet", "a.arrow", "a.arrows"]
