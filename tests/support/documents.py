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

from fastbpe._corpus.corpus import corpus_internals
from fastbpe._documents.compression import compression_module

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
    if path.suffix in (".parquet", ".arrow", ".arrows"):
        return write_records(path, pa.table({"id": range(len(texts)), "text": texts}), rows)
    content = table(texts) if ".csv" in path.suffixes else jsonl(texts)
    path.write_bytes(COMPRESSORS.get(path.suffix, bytes)(content.encode()))
    return path


def write_records(path, records, rows=7):
    """Saves a list of dicts, or for Parquet and Arrow a table, in the format of the path's suffix."""
    if path.suffix in (".parquet", ".arrow", ".arrows"):
        columns = pa.Table.from_pylist(records) if isinstance(records, list) else records
        if path.suffix == ".parquet":
            pq.write_table(columns, path, row_group_size=rows)
            return path
        with (pa.ipc.new_file if path.suffix == ".arrow" else pa.ipc.new_stream)(path, columns.schema) as out:
            out.write_table(columns, max_chunksize=rows)
        return path
    out = io.StringIO()
    if ".csv" in path.suffixes:
        csv.writer(out).writerows([records[0], *(record.values() for record in records)])
    elif ".json" in path.suffixes:
        json.dump(records, out, indent=1)
    else:
        out.writelines(json.dumps(record) + "\n" for record in records)
    path.write_bytes(COMPRESSORS.get(path.suffix, bytes)(out.getvalue().encode()))
    return path


def saved(tmp_path, name, content):
    (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return tmp_path / name


def numbered(count, name="doc"):
    rng = random.Random(count)
    return [f"{name} {i} " + "é word" * rng.randrange(20) for i in range(count)]


def by_units(corpus, unit_bytes):
    units = corpus_internals(corpus).units(unit_bytes)
    return [document for unit in units for block in unit.blocks() for document in block.documents()]


def origins_of(corpus, unit_bytes):
    """Each document's position in its file."""
    blocks = (block for unit in corpus_internals(corpus).units(unit_bytes, True) for block in unit.blocks())
    return [position for block in blocks if len(block) for _, position in block.origins.tolist()]


NAMES = ["a.jsonl", "a.jsonl.gz", "a.jsonl.zst", "a.csv", "a.parquet", "a.arrow", "a.arrows"]
