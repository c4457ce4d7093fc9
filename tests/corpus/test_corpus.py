import gzip
import json
import pickle
import random
import sys
import tracemalloc
import zipfile
from collections import Counter
from functools import partial

import fsspec
import pyarrow as pa
import pytest

from fastbpe import Corpus
from fastbpe._corpus.corpus import corpus_internals
from fastbpe._documents import reader, text
from tests.support.documents import (
    COMPRESSORS,
    NAMES,
    TEXTS,
    by_units,
    jsonl,
    numbered,
    origins_of,
    saved,
    table,
    write,
    zstd,
)


@pytest.mark.parametrize("name", [*NAMES, "a.json.bz2", "a.csv.xz"])
def test_every_format_here_and_remote(tmp_path, name):
    path = write(tmp_path / name, TEXTS * 3)
    assert list(Corpus(path)) == TEXTS * 3
    folder = f"memory://{tmp_path.name}"
    fsspec.filesystem("memory").pipe(f"{folder}/deep/{name}", path.read_bytes())
    for url in (folder, f"{folder}/*/a.*", f"{folder}/deep/{name}"):
        assert list(Corpus(url)) == TEXTS * 3
    assert list(Corpus(write(tmp_path / f"empty-{name}", pa.array([], pa.string())))) == []


def test_chained_urls(tmp_path):
    with zipfile.ZipFile(tmp_path / "data.zip", "w") as archive:
        archive.writestr("a.jsonl", jsonl(TEXTS))
    assert list(Corpus(f"zip://*.jsonl::file://{tmp_path}/data.zip")) == TEXTS


SAVINGS = {
    "bom": lambda content: content.encode("utf-8-sig"),
    "crlf": lambda content: content.replace("\n", "\r\n").encode(),
    "utf-16": lambda content: content.replace("\n", "\r\n").encode("utf-16"),
    "utf-16-be": lambda content: ("\ufeff" + content).encode("utf-16-be"),
    "utf-16 unmarked": lambda content: content.encode("utf-16-le"),
    "utf-32": lambda content: content.encode("utf-32"),
    "utf-16 gzip": lambda content: gzip.compress(content.encode("utf-16")),
    "no final newline": lambda content: content.removesuffix("\n").encode(),
    "blank lines": lambda content: ("\n" + content + "\n  \n\n").encode(),
}


@pytest.mark.parametrize("saving", SAVINGS)
def test_files_as_people_save_them(tmp_path, saving):
    for name, content in [
        ("a.jsonl", jsonl(TEXTS)),
        ("b.jsonl", jsonl(TEXTS, True)),
        ("a.csv", table(TEXTS)),
    ]:
        assert list(Corpus(saved(tmp_path, name, SAVINGS[saving](content)))) == TEXTS
    path = saved(tmp_path, "a.txt", SAVINGS[saving]("one\u2028more\ntwo\n\n\nthree\x85\n"))
    assert list(Corpus(path, separator="\n")) == ["one\u2028more", "two", "three\x85"]
    assert list(Corpus(path, separator="\n\n")) == ["one\u2028more\ntwo", "three\x85"]
    if "line" not in saving:
        assert list(Corpus(path)) == ["one\u2028more\ntwo\n\n\nthree\x85\n"]


@pytest.mark.parametrize("separator", ",;\t|")
@pytest.mark.parametrize("top", ["", "My export\n\n", "sep={}\n"])
def test_tables(tmp_path, separator, top):
    content = top.format(separator) + table(TEXTS, separator).replace("text", "Text ", 1) + separator + "\n"
    assert list(Corpus(saved(tmp_path, "a.csv", content))) == TEXTS


def test_a_table_with_spaces_after_its_separators(tmp_path):
    assert list(Corpus(saved(tmp_path, "a.csv", 'id, text\n1, one\n2, " two, quoted"'))) == [
        "one",
        " two, quoted",
    ]


def test_a_table_holds_long_and_empty_documents(tmp_path):
    assert list(Corpus(saved(tmp_path, "a.csv", f'text\n{"a" * 300_000}\n""\n\nb'))) == [
        "a" * 300_000,
        "",
        "b",
    ]


@pytest.mark.parametrize("size", [1, 2, 3, 5])
def test_text_across_reads(tmp_path, monkeypatch, size):
    monkeypatch.setattr(text, "BLOCK_BYTES", size)
    path = saved(tmp_path, "a.txt", "a\r\nb\r<|x|>\r\né\r\r\n.<|x|><|x|>c\r")
    assert list(Corpus(path, separator="<|x|>")) == ["a\nb\r", "é\r\n.", "c\r"]


@pytest.mark.parametrize(
    "kind", [pa.large_string(), pa.binary(), pa.string_view(), pa.dictionary("int8", "str")]
)
def test_arrow_string_types(tmp_path, kind):
    assert list(Corpus(write(tmp_path / "a.arrow", pa.array(TEXTS).cast(kind), rows=4))) == TEXTS


def test_folders_and_globs(tmp_path):
    (tmp_path / "sub").mkdir()
    (tmp_path / "sub" / "loop").symlink_to(tmp_path)
    for name in ["b.txt", "a[1].txt", "sub/c.txt", "README.md", ".hidden.txt", "code.py"]:
        saved(tmp_path, name, name)
    assert list(Corpus(tmp_path)) == ["a[1].txt", "b.txt", "sub/c.txt"]
    assert list(Corpus([tmp_path / "b.txt", f"{tmp_path}/*.txt"])) == ["b.txt", "a[1].txt"]
    assert list(Corpus([tmp_path / "a[1].txt", f"{tmp_path}/*.py"])) == ["a[1].txt", "code.py"]
    assert list(Corpus(saved(tmp_path, "part-0", jsonl(TEXTS)), format="jsonl")) == TEXTS
    with pytest.raises(FileNotFoundError, match="nothing"):
        Corpus([tmp_path, tmp_path / "nothing*"])


@pytest.mark.parametrize(
    ("name", "bad", "message"),
    [
        ("a.jsonl", b'{"text": "cut', "not valid JSON"),
        ("a.jsonl", b'{"body": "x", "url": 1}', "no field 'text'; the fields are 'body', 'url'"),
        ("a.jsonl", b'{"\\u001b[2J": 1}', r"no field 'text'; the fields are '\\x1b"),
        ("a.jsonl", b'{"text": null}', "field 'text' is null"),
        ("a.jsonl", b'["text"]', "the record is an array"),
        ("a.jsonl", b'{"text": "caf\xe9"}', "not valid Unicode"),
        ("a.jsonl", b"[" * 100_000, "(the JSON is nested|not valid JSON)"),
        ("a.csv", b"1,x,y", "3 cells"),
        ("a.csv", b"1", "1 cells"),
        ("a.csv", b"1,caf\xe9", "not valid Unicode"),
        ("a.txt", b"caf\xe9", "not valid Unicode"),
    ],
    ids=lambda value: value[:20],
)
@pytest.mark.parametrize("suffix", ["", ".gz"])
def test_bad_records(tmp_path, name, bad, message, suffix):
    top, good = {"a.jsonl": (b"", b'{"text": "x"}'), "a.csv": (b"id,text", b"1,x"), "a.txt": (b"", b"x")}[
        name
    ]
    content = b"\n".join([top, *[good] * 50, bad, good])
    path = saved(tmp_path, name + suffix, COMPRESSORS.get(suffix, bytes)(content))
    options = {"separator": "\n"} if name == "a.txt" else {}
    with pytest.raises(ValueError, match=f"{name}{suffix}, line 52: {message}"):
        [list(unit.blocks()) for unit in corpus_internals(Corpus(path, **options)).units(100)]
    ranks = [Corpus(path, on_error="skip", rank=rank, world_size=3, **options) for rank in range(3)]
    assert [document for corpus in ranks for document in corpus] == ["x"] * 51
    assert sum(corpus.skipped for corpus in ranks) == 1


@pytest.mark.parametrize("name", ["a.parquet", "a.arrow", "a.arrows"])
def test_bad_rows(tmp_path, name):
    for bad, problem in [(None, "is null"), (b"\xff", "is not valid UTF-8")]:
        path = write(tmp_path / name, [b"x"] * 17 + [bad, b"y"])
        with pytest.raises(ValueError, match=f"{name}, row 18: field 'text' {problem}"):
            list(Corpus(path))
        corpus = Corpus(path, on_error="skip")
        assert (list(corpus), corpus.skipped) == (["x"] * 17 + ["y"], 1)
    with pytest.raises(ValueError, match="field 'id' holds int64"):
        list(Corpus(path, field="id"))


@pytest.mark.parametrize("name", NAMES)
def test_a_missing_field_lists_the_fields(tmp_path, name):
    with pytest.raises(ValueError, match="no field 'body'; the fields are 'id', 'text'"):
        list(Corpus(write(tmp_path / name, TEXTS), field="body"))


@pytest.mark.parametrize("name", [*(f"a.jsonl{suffix}" for suffix in COMPRESSORS), "a.parquet", "a.arrow"])
def test_a_cut_file_is_never_a_shorter_corpus(tmp_path, name):
    whole = write(tmp_path / name, numbered(300), rows=100).read_bytes()
    for size in (12, len(whole) // 2, len(whole) - 1):
        with pytest.raises(ValueError, match=f"{name} is damaged"):
            list(Corpus(saved(tmp_path, name, whole[:size]), on_error="skip"))


def test_zstd_frames(tmp_path):
    texts = ["a" * 400_000, random.Random(0).randbytes(200_000).hex()]
    flags = zstd.CompressionParameter
    streamed = zstd.ZstdCompressor(options={flags.checksum_flag: 1, flags.window_log: 31})  # --long=31
    frames = [b"\x50\x2a\x4d\x18\x02\0\0\0xx", streamed.compress(jsonl(texts).encode()), streamed.flush()]
    frames += [zstd.compress(b""), zstd.compress(jsonl(TEXTS).encode()), frames[0]]
    whole = b"".join(frames)
    assert list(Corpus(saved(tmp_path, "a.jsonl.zst", whole))) == texts + TEXTS
    for damaged in (whole[:-1], whole[:-8], whole[:-11], whole + b"something else"):
        with pytest.raises(ValueError, match="damaged or cut short"):
            list(Corpus(saved(tmp_path, "a.jsonl.zst", damaged), on_error="skip"))


@pytest.mark.parametrize("blank_lines", [100, 3_000_000])
def test_a_json_array_is_recognised_after_any_number_of_blank_lines(tmp_path, blank_lines):
    content = "\n" * blank_lines + json.dumps([{"text": "x"}], indent=1)
    corpus = Corpus(saved(tmp_path, "a.json", content), on_error="skip")
    for unit_bytes in (blank_lines // 3, 1 << 30):
        assert by_units(corpus, unit_bytes) == ["x"]


@pytest.mark.parametrize("mark", ['"', "\0", "\r", "\n", ";;"])
def test_a_separator_that_csv_cannot_have(tmp_path, mark):
    with pytest.raises(ValueError, match=r"a\.csv: a table's separator is one character"):
        list(Corpus(saved(tmp_path, "a.csv", "text\nx\n"), separator=mark))
    if mark in '"\0':
        with pytest.raises(ValueError, match=r"a\.csv, line 1: a table's separator"):
            list(Corpus(saved(tmp_path, "a.csv", f"sep={mark}\ntext\nx\n")))


def test_other_faults_of_a_file(tmp_path, monkeypatch):
    for name, content in [("a.jsonl", jsonl(TEXTS)), ("a.csv", table(["a"]))]:
        with pytest.raises(ValueError, match="line 1: lines must end in LF or CRLF"):
            list(Corpus(saved(tmp_path, name, content.replace("\n", "\r")), on_error="skip"))
    with pytest.raises(ValueError, match="line 1: lines must end in LF or CRLF"):
        list(Corpus(saved(tmp_path, "a.csv", "text\r\r\t")))
    cut_after_its_brace = corpus_internals(Corpus(saved(tmp_path, "a.jsonl", '{"text": "x"}\n'))).units(1)
    assert [text for unit in cut_after_its_brace for b in unit.blocks() for text in b.documents()] == ["x"]
    with pytest.raises(ValueError, match="line 3: not valid CSV"):
        list(Corpus(saved(tmp_path, "a.csv", 'text\nx\n"open\ny\n'), on_error="skip"))
    with pytest.raises(ValueError, match="line 2: not valid Unicode"):
        list(Corpus(saved(tmp_path, "a.txt", "a\n\ud800b".encode("utf-16", "surrogatepass"))))
    corpus = Corpus(write(tmp_path / "a.jsonl", TEXTS))
    write(tmp_path / "a.jsonl", TEXTS * 2)
    with pytest.raises(ValueError, match="has changed"):
        list(corpus)
    monkeypatch.setattr(reader, "MAX_DOCUMENT_BYTES", 100)
    monkeypatch.setattr(text, "MAX_DOCUMENT_BYTES", 100)
    for name in ["b.jsonl", "b.txt", "b.txt.gz"]:
        with pytest.raises(ValueError, match=r"line 1: .*longer than the limit"):
            list(Corpus(write(tmp_path / name, ["a" * 2_000_000])))
    monkeypatch.setitem(sys.modules, zstd.__name__, None)
    with pytest.raises(ImportError, match=r"reading .*a\.jsonl\.zst needs"):
        list(Corpus(write(tmp_path / "a.jsonl.zst", TEXTS)))


@pytest.mark.parametrize(
    "options",
    [
        *({"on_error": "ignore"}, {"format": "xml"}, {"field": 3}, {"seed": 0.5}, {"separator": ""}),
        *({"dialect": "tsv"}, {"id_field": 1}, {"where": "a > 1"}, {"transform": 1}, {"shuffle_bytes": 0}),
        *({"weights": weights} for weights in ([1, 2], [0], [-1], [float("nan")], 3)),
        *({"rank": 1}, {"rank": 2, "world_size": 2}),
    ],
    ids=str,
)
def test_bad_options(tmp_path, options):
    with pytest.raises((TypeError, ValueError), match=next(iter(options))):
        Corpus(write(tmp_path / "a.jsonl", TEXTS), **options)


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("unit_bytes", [3, 500, 1 << 20])
def test_units_cover_a_file_once(tmp_path, name, unit_bytes):
    texts = numbered(40)
    units = pickle.loads(
        pickle.dumps(list(corpus_internals(Corpus(write(tmp_path / name, texts))).units(unit_bytes)))
    )
    assert [document for unit in units for block in unit.blocks() for document in block.documents()] == texts
    assert sum(unit.size for unit in units) == (tmp_path / name).stat().st_size


@pytest.mark.parametrize("separator", ["\n", "\n\n", "-", "\n-", "-\n", "--", "\n-\n", "\r-", None])
def test_units_of_text_give_what_a_plain_split_gives(tmp_path, separator):
    rng = random.Random(0)
    for _ in range(60):
        content = "".join(
            rng.choices(["a", "é", "-", "\n", "\r\n", "\r", " ", "\ufeff"], k=rng.randrange(1, 30))
        )
        whole = content.removeprefix("\ufeff").replace("\r\n", "\n")
        parts = (
            [part.strip("\n") for part in whole.split(separator) if part.strip()] if separator else [whole]
        )
        if "\r" in whole.strip() and "\n" not in whole.strip():
            continue  # it has CR line ends
        corpus = Corpus(saved(tmp_path, "a.txt", content), separator=separator)
        assert by_units(corpus, rng.choice([1, 2, 7])) == list(filter(None, parts))
        origins = [origins_of(corpus, size) for size in (rng.choice([1, 2, 7]), 100)]
        assert origins[0] == origins[1]
        for part, position in zip(parts, origins[0], strict=True) if separator else ():
            assert content.encode()[position:].decode().replace("\r\n", "\n").startswith(part)


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize(("files", "world_size", "shuffle"), [(1, 5, False), (3, 2, True), (40, 2, True)])
def test_ranks_share_an_epoch_evenly(tmp_path, name, files, world_size, shuffle):
    texts = numbered(2000)
    for i in range(files):
        write(tmp_path / f"{i}{name}", texts[i::files], rows=300)
    shares = [
        list(Corpus(tmp_path, shuffle=shuffle, rank=r, world_size=world_size)) for r in range(world_size)
    ]
    assert sorted(document for share in shares for document in share) == sorted(texts)
    assert max(map(len, shares)) < 1.15 * min(map(len, shares))


def test_ranks_come_from_the_environment(tmp_path, monkeypatch):
    path = write(tmp_path / "a.jsonl", numbered(100))
    monkeypatch.setenv("WORLD_SIZE", "4")
    monkeypatch.setenv("RANK", "1")
    assert list(Corpus(path)) == list(Corpus(path, rank=1, world_size=4))
    assert list(Corpus(path, rank=0, world_size=1)) == numbered(100)
    monkeypatch.setenv("RANK", "4")
    with pytest.raises(ValueError, match="RANK='4'"):
        list(Corpus(path))


def test_shuffle_follows_seed_and_epoch(tmp_path):
    def order(seed, epoch):
        corpus = Corpus(tmp_path, shuffle=True, seed=seed)
        corpus.set_epoch(epoch)
        return tuple(corpus)

    for name in "ab":
        write(tmp_path / f"{name}.jsonl", numbered(500, name))
    orders = {order(seed, epoch) for seed in (0, 1) for epoch in (0, 1, 0)}
    assert len(orders) == 4
    for texts in orders:
        assert sorted(texts) == sorted(Corpus(tmp_path))
        assert 30 < sum(document.startswith("a") for document in texts[:100]) < 70


def test_weights_hold_until_a_source_runs_out(tmp_path):
    paths = [write(tmp_path / f"{name}.jsonl", numbered(300, name)) for name in "abcd"]
    mixed = list(Corpus([paths[:2], paths[2], paths[3]], weights=[3, 1, 0]))
    assert [document for document in mixed if document[0] in "ab"] == list(Corpus(paths[:2]))
    assert [document for document in mixed if document[0] not in "ab"] == numbered(300, "c")[:200]
    assert all(Counter(document[0] for document in mixed[i : i + 20])["c"] == 5 for i in range(0, 800, 20))


@pytest.mark.parametrize(("name", "shuffle"), [("a.jsonl", False), ("a.jsonl", True), ("a.jsonl.zst", False)])
def test_memory_is_flat(tmp_path, monkeypatch, name, shuffle):
    def peak(megabytes):
        content = jsonl(["word " * 2000]).encode() * 100 * megabytes
        corpus = Corpus(saved(tmp_path, name, compress(content)), shuffle=shuffle)
        tracemalloc.start()
        try:
            assert sum(1 for _ in corpus) == 100 * megabytes
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    monkeypatch.setattr("fastbpe._corpus.ordering.SHUFFLE_BYTES", 1 << 20)
    compress = partial(zstd.compress, level=1) if name.endswith("zst") else bytes
    assert peak(40) < 1.5 * peak(4)
