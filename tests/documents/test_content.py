"""What is not data is never taken for data, and data is never passed over in silence."""

import gzip
import io
import json
import lzma
import tarfile
import warnings
import zipfile

import pytest

from fastbpe import Corpus
from fastbpe._corpus.corpus import corpus_internals
from fastbpe._documents.compression import decompress
from tests.support.documents import COMPRESSORS, TEXTS, by_units, jsonl, numbered, saved, table, zstd

LFS_POINTER = f"version https://git-lfs.github.com/spec/v1\noid sha256:{'0' * 64}\nsize 12345\n"


def shares(path, **options):
    return sorted(text for rank in range(3) for text in Corpus(path, rank=rank, world_size=3, **options))


def tar_of(content, kind):
    out = io.BytesIO()
    with tarfile.open(fileobj=out, mode="w", format=kind) as archive:
        member = tarfile.TarInfo("a.txt")
        member.size = len(content)
        archive.addfile(member, io.BytesIO(content))
    return out.getvalue()


def zip_of(content):
    out = io.BytesIO()
    with zipfile.ZipFile(out, "w") as archive:
        archive.writestr("a.txt", content)
    return out.getvalue()


@pytest.mark.parametrize("name", ["a", "a.txt", "a.jsonl", "a.csv", "a.parquet", "a.arrow"])
def test_what_is_not_text_is_named_whatever_it_is_called(tmp_path, name):
    for content, message in [
        (tar_of(b"one", tarfile.PAX_FORMAT), "is a tar archive"),
        (gzip.compress(tar_of(b"one", tarfile.GNU_FORMAT)), "is (a tar archive|compressed as a whole)"),
        (zip_of(b"one"), "is a zip archive"),
        (LFS_POINTER, "is a Git LFS pointer"),
        (LFS_POINTER.replace("\n", "\r\n"), "is a Git LFS pointer"),
        (gzip.compress(zstd.compress(b"one")), "is compressed (twice|as a whole)"),
        (bytes(4096), "starts with NUL bytes"),
    ]:
        with pytest.raises(ValueError, match=f"{name} {message}"):
            list(Corpus(saved(tmp_path, name, content), on_error="skip"))


@pytest.mark.parametrize("name", ["a.txt", "a.csv", "a.jsonl"])
def test_a_tail_of_zeros_is_a_bad_record(tmp_path, name):
    top = {"a.txt": "one\nt\0wo\n", "a.csv": "text\none\n", "a.jsonl": jsonl(["one", "two"])}[name]
    with pytest.raises(ValueError, match=r"line 3: .*NUL"):
        list(Corpus(saved(tmp_path, name, top + "\0" * 100), separator="\n" if name == "a.txt" else None))


@pytest.mark.parametrize("suffix", COMPRESSORS)
def test_every_stream_of_a_file_is_read(tmp_path, suffix):
    texts = numbered(300)
    streams = [COMPRESSORS[suffix](jsonl(texts[i : i + 100]).encode()) for i in (0, 100, 200)]
    for padding in (0, 4, 300_000):
        content = b"".join(stream + bytes(padding) for stream in streams)
        assert list(Corpus(saved(tmp_path, f"a.jsonl{suffix}", content))) == texts
    for tail in (b"X" + streams[1][1:], streams[1][:1], streams[1][:-1]):
        with pytest.raises(ValueError, match="damaged or cut short"):
            list(Corpus(saved(tmp_path, f"a.jsonl{suffix}", streams[0] + tail), on_error="skip"))


def test_gzip_headers_and_checksums(tmp_path):
    out = io.BytesIO()
    with gzip.GzipFile("a name.jsonl", "wb", fileobj=out) as named:
        named.write(jsonl(TEXTS).encode())
    content = out.getvalue()
    assert list(Corpus(saved(tmp_path, "a.jsonl.gz", content))) == TEXTS
    for size in (1, 2, 3, 7):  # every boundary between streams falls at the end of some chunk
        whole = content * 2
        chunks = (whole[start : start + size] for start in range(0, len(whole), size))
        assert b"".join(decompress(chunks, "gzip", "a")) == jsonl(TEXTS).encode() * 2
    for at in (-1, -5):  # its length, and its CRC
        damaged = bytearray(content)
        damaged[at] ^= 1
        with pytest.raises(ValueError, match="damaged"):
            list(Corpus(saved(tmp_path, "a.jsonl.gz", bytes(damaged))))


@pytest.mark.parametrize("name", ["wiki_00", "dump.zst", "dump.xz"])
def test_json_lines_under_any_name(tmp_path, name):
    texts, compress = numbered(50), {"t": zstd.compress, "z": lzma.compress}.get(name[-1], bytes)
    path = saved(tmp_path, name, compress(jsonl(texts).replace('"text"', '"body"').encode()))
    assert list(Corpus(path, field="body")) == by_units(Corpus(path, field="body"), 100) == texts
    assert shares(path, field="body") == sorted(texts)
    assert len(list(Corpus(path, format="text"))) == 1
    with pytest.raises(ValueError, match="line 1: no field 'text'; the fields are 'id', 'body'"):
        list(Corpus(path))


def test_text_that_only_resembles_records(tmp_path):
    for content in ['{"cells": []}', json.dumps({"a": {"b": 1}}, indent=1), '{"text": is how it starts']:
        assert list(Corpus(saved(tmp_path, "notes.ipynb", content))) == [content]
    with pytest.warns(UserWarning, match=r'a\.txt is read as text, but looks like JSON: give format="jsonl"'):
        assert list(Corpus(saved(tmp_path, "a.txt", jsonl(["x"])))) == [jsonl(["x"])]
    with pytest.warns(UserWarning, match="wiki_00 is read as text, but looks like JSON"):
        assert list(Corpus(saved(tmp_path, "wiki_00", jsonl(["x"])), separator="\n")) == [
            jsonl(["x"]).strip()
        ]
    with pytest.warns(UserWarning, match="field='body' has no effect on files of unknown suffix"):
        assert list(Corpus(saved(tmp_path, "export", "id,body\n1,a"), field="body")) == ["id,body\n1,a"]


@pytest.mark.parametrize("indent", [None, 0, 2])
@pytest.mark.parametrize("codec", ["utf-8", "utf-8-sig", "utf-16"])
def test_json_arrays(tmp_path, indent, codec):
    texts = [*TEXTS, "]", "},{", '\\"[', "x" * 300_000]
    records = [{"meta": [{"text": 1}], "text": text} for text in texts]
    objects = "\n".join(json.dumps(record, indent=indent) for record in records)
    for content in (json.dumps(records, indent=indent), objects):
        path = saved(tmp_path, "a.json", content.replace("\n", "\r\n").encode(codec))
        assert list(Corpus(path)) == by_units(Corpus(path), 100) == texts
        assert shares(path) == sorted(texts)
    assert list(Corpus(saved(tmp_path, "a.json", "[ ]".encode(codec)))) == []


def test_faults_in_a_json_array(tmp_path):
    content = json.dumps([{"text": "a"}, {"text": None}, {"text": "b"}], indent=1)
    with pytest.raises(ValueError, match=r"line 5, byte \d+: field 'text' is null"):
        list(Corpus(saved(tmp_path, "a.json", content)))
    assert list(Corpus(tmp_path, on_error="skip")) == ["a", "b"]
    saved(tmp_path, "a.json", content.replace('"a"', "1"))
    assert list(Corpus(tmp_path, on_error="skip")) == ["b"]
    for size in range(2, len(content)):
        with pytest.raises(ValueError, match=r"a\.json"):
            list(Corpus(saved(tmp_path, "a.json", content[:size]), on_error="skip"))
    with pytest.raises(ValueError, match="the fields are 'data'; a JSON file holds one record a line"):
        list(Corpus(saved(tmp_path, "a.json", json.dumps({"data": [{"text": "a"}]}, indent=1))))


@pytest.mark.parametrize("separator", ["\n", "\n\n"])
@pytest.mark.parametrize("end", ["", "\r", "\n"])
def test_cr_line_ends_are_told(tmp_path, separator, end):
    path = saved(tmp_path, "a.txt", "one\r\rtwo\r\rthree" + end)
    for unit_bytes in (2, 100):
        with pytest.raises(ValueError, match=r"a\.txt, line 1: lines must end in LF or CRLF"):
            by_units(Corpus(path, separator=separator, on_error="skip"), unit_bytes)


@pytest.mark.parametrize(
    "cells",
    [
        ['"Hold on, he said', "next", 'a 3" nail'],
        ['"Hold on, he said', "next", 'a nail of 3"'],
        ['"Hello"', 'a 3" nail'],
        ['"Hello," she said'],
    ],
)
@pytest.mark.parametrize("row", ["{}\n", "1\t{}\n"])
def test_a_tsv_without_quoting(tmp_path, cells, row):
    path = saved(tmp_path, "a.tsv", "".join(map(row.format, ["text", *cells])))
    assert list(Corpus(path, dialect="unquoted")) == cells
    with warnings.catch_warnings(), pytest.raises((ValueError, UserWarning), match=r'line \d: .*"unquoted"'):
        warnings.simplefilter("error")
        list(Corpus(path, on_error="skip"))


def test_a_value_is_not_taken_for_the_heading(tmp_path):
    path = saved(tmp_path, "a.csv", "id,kind,body\n1,image,a\n2,text,b\n3,text,c\n")
    with pytest.raises(ValueError, match="line 1: no field 'text'; the fields are 'id', 'kind', 'body'"):
        list(Corpus(path))


@pytest.mark.parametrize(
    "content",
    ["m\na|b|c\nx\n", ",m\n0,a|b|c\n1,x\n", "My chats\nid,m\n0,a|b|c\n1,x\n", "Chats,\nid,m\n0,a|b|c\n1,x\n"],
)
def test_whole_records_take_neither_a_row_nor_a_title_for_the_header(tmp_path, content):
    corpus = corpus_internals(Corpus(saved(tmp_path, "a.csv", content))).of_records()
    blocks = (block for unit in corpus.units(1 << 20) for block in unit.blocks())
    assert [json.loads(record)["m"] for block in blocks for record in block.documents()] == ["a|b|c", "x"]


@pytest.mark.parametrize("content", ["id,text\n1,a\n", "\ufefftext\r\na\r\n", "id, text\n1, a\n"])
def test_a_header_that_comes_again_is_told_once(tmp_path, content):
    with pytest.warns(UserWarning, match=r"a\.csv, line 3: this row repeats the header") as caught:
        assert len(list(Corpus(saved(tmp_path, "a.csv", content * 3)))) == 5
    assert len(caught) == 1


@pytest.mark.parametrize("name", ["b.jsonl.gz", "b.txt.zst"])
def test_a_file_that_was_cut_to_nothing_is_told(tmp_path, name):
    with pytest.warns(UserWarning, match=f"no bytes.*{name}"):
        assert list(Corpus(saved(tmp_path, name, b""))) == []


def test_a_csv_with_backslashes(tmp_path):
    path = saved(tmp_path, "a.csv", 'id,text\n1,"say \\"hi\\", ok"\n2,"a\\\\"\n3,C:\\new\\,\n')
    assert list(Corpus(path, dialect="backslash")) == ['say "hi", ok', "a\\", "C:\\new,"]
    with pytest.raises(ValueError, match=r'line 2: not valid CSV: .*"backslash"'):
        list(Corpus(path))


@pytest.mark.filterwarnings("error")
def test_tables_that_are_quoted_as_usual_raise_no_doubt(tmp_path):
    texts = [*TEXTS, "two\nlines", 'a 3" nail']
    assert list(Corpus(saved(tmp_path, "a.tsv", table(texts, "\t")))) == texts
    assert list(Corpus(saved(tmp_path, "a.tsv", 'text\n"two\nlines"'), dialect="excel")) == ["two\nlines"]


def test_only_paths_are_taken_for_paths(tmp_path):
    corpus = Corpus(saved(tmp_path, "a.txt", "a.txt"))
    for paths in (corpus, [corpus, corpus]):
        with pytest.raises(TypeError, match=r"not a Corpus: .* fastbpe\.Mix"):
            Corpus(paths)
    with pytest.raises(TypeError, match="list of paths, not dict"):
        Corpus({"text": ["a"]})
