"""Which files of a folder or glob count. Each case runs on a local folder and on every store."""

import glob
import gzip
import json
import os
import warnings

import datasets
import pyarrow.parquet as pq
import pytest

from fastbpe import Corpus
from tests.support.documents import jsonl, write
from tests.support.stores import KINDS, open_store


@pytest.fixture(params=["local", *KINDS])
def publish(request, tmp_path, monkeypatch):
    """Gives the path or URL of a copy of tmp_path."""
    if request.param == "local":
        yield lambda: str(tmp_path)
        return
    store = open_store(request.param, monkeypatch)
    yield lambda: store.put_folder(tmp_path)
    store.close()


def fill(folder, names):
    """Each file holds its own name as its one document."""
    for name in names.split():
        path = folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        if name.endswith(".parquet"):
            write(path, [name])
        else:
            content = (jsonl([name]) if ".json" in name or "wiki" in name else name).encode()
            path.write_bytes(gzip.compress(content) if name.endswith(".gz") else content)


def read(path, **options):
    """The documents, and the text of any warnings."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        documents = list(Corpus(path, **options))
    return documents, " ".join(str(each.message) for each in caught if each.category is UserWarning)


# The files, the format, those that are read, and what the warning says.
CASES = [
    ("a.jsonl s/b.jsonl README.md LICENSE .c.jsonl .d/e.jsonl _SUCCESS", None, "a.jsonl s/b.jsonl", ""),
    (
        "a.jsonl md5sums.txt CHANGELOG.md b.jsonl.zip",
        None,
        "a.jsonl",
        "reads 'a.jsonl'. It leaves out 'CHANGELOG.md', 'b.jsonl.zip', 'md5sums.txt'.",
    ),
    ("a.jsonl urls.txt", None, "a.jsonl urls.txt", "takes 'urls.txt' for documents"),
    (
        "a.jsonl urls.txt b.parquet run.py wiki_00",
        "jsonl",
        "a.jsonl wiki_00",
        "'b.parquet', 'run.py', 'urls.txt'",
    ),
    ("wiki.txt wiki SHA256SUMS", "jsonl", "wiki wiki.txt", "leaves out 'SHA256SUMS'."),
    ("a.py b.md c.png", "text", "a.py b.md", "leaves out 'c.png'."),
    ("a.parquet _temporary/0/a.parquet _metadata", None, "a.parquet", ""),
    ("a.parquet _b.parquet stats.json", None, "a.parquet", "leaves out '_b.parquet', 'stats.json'."),
    ("_posts/a.md b.md", None, "_posts/a.md b.md", ""),
    ("a.jsonl a.jsonl.gz", None, "a.jsonl a.jsonl.gz", "reads 'a' in several forms"),
    ("test-0.jsonl train-0.jsonl", None, "test-0.jsonl train-0.jsonl", "split with 'test-0.jsonl'"),
    ("a.txt model.bin", None, "a.txt", "leaves out 'model.bin'."),
]


def test_a_folder_and_its_globs_give_the_same_files(publish, tmp_path):
    for number, case in enumerate(CASES):
        fill(tmp_path / str(number), case[0])
    root = publish()
    for number, (names, format, expected, told) in enumerate(CASES):
        for ending in ("", "/*", "/**"):
            documents, warning = read(f"{root}/{number}{ending}", format=format)
            assert documents == expected.split(), (names, ending)
            assert told in warning and bool(told) == bool(warning), (names, ending, warning)


def test_names_and_suffixes_are_taken_at_their_word(publish, tmp_path):
    fill(tmp_path, "a.md README.md b.py c.py .d.py md5sums.txt e.txt x_1 x_2 f.parquet _temporary/g.parquet")
    root = publish()
    for pattern, expected in [
        ("*.py", "b.py c.py"),
        (".*.py", ".d.py"),
        ("x_*", "x_1 x_2"),
        ("README.md", "README.md"),
        ("md5sums.txt", "md5sums.txt"),
        ("**/*.parquet", "f.parquet"),
        ("_temporary", "_temporary/g.parquet"),
    ]:
        assert read(f"{root}/{pattern}") == (expected.split(), "")
    documents, warning = read(f"{root}/*.md")
    assert documents == ["README.md", "a.md"] and "takes 'README.md' for documents" in warning
    documents, warning = read(f"{root}/*.txt")
    assert documents == ["e.txt"] and "leaves out 'md5sums.txt'" in warning


def test_nothing_to_read_is_an_error_that_says_what_is_there(publish, tmp_path):
    fill(tmp_path, "s/wiki_00 s/README.md")
    root = publish()
    with pytest.raises(FileNotFoundError, match=r"it has only 'wiki_00'.*format="):
        Corpus(f"{root}/s")
    fill(tmp_path, "u/a.jsonl")
    with pytest.raises(FileNotFoundError, match=r"it has only 'a\.jsonl'\. None is of format='parquet'"):
        Corpus(f"{publish()}/u", format="parquet")
    for missing in ("t", "t/*.txt", "s/*.txt", "s/a.txt"):
        with pytest.raises(FileNotFoundError, match="found no files to read"):
            Corpus(f"{root}/{missing}")


def test_local_globs_match_as_in_python(tmp_path, monkeypatch):
    fill(tmp_path, "a.txt ab.txt .h.txt s/a.txt s/t/b.txt s/.u/c.txt t/b.txt [x]/a.txt")
    monkeypatch.chdir(tmp_path)
    patterns = "*.txt ./?.txt [!a]/*.txt */../a?.txt **/t/*.txt **/*.txt s/**/.u/*.txt [[]x]/*.txt"
    for pattern in patterns.split():
        expected = sorted(set(map(os.path.relpath, glob.glob(pattern, recursive=True))))
        assert read(pattern)[0] == expected != [], pattern


def test_a_link_to_a_folder_repeats_nothing_and_hides_nothing(tmp_path):
    fill(tmp_path, "a/1.txt s/2.txt")
    for link, target in {"latest": "a", "s/linked": "../a", "s/loop": ".."}.items():
        (tmp_path / link).symlink_to(target)
    for pattern in ("", "*", "**", "*/*.txt", "**/*.txt"):
        assert read(f"{tmp_path}/{pattern}") == (["a/1.txt", "s/2.txt"], "")
    assert read(f"{tmp_path}/**/linked/*.txt") == (["a/1.txt"], "")


def test_parquet_reads_as_in_pyarrow(tmp_path):
    fill(
        tmp_path, "k=1/a.parquet k=2/b.parquet k=2/_c.parquet _temporary/0/a.parquet _old/d.parquet _SUCCESS"
    )
    assert read(tmp_path)[0] == pq.read_table(tmp_path)["text"].to_pylist() != []


def test_a_saved_dataset_reads_as_load_from_disk_does(publish, tmp_path):
    data = datasets.Dataset.from_dict({"text": ["one", "two"]})
    data.save_to_disk(tmp_path / "one", num_shards=2)
    data.save_to_disk(tmp_path / "one")  # leaves the two earlier shards
    datasets.load_from_disk(tmp_path / "one").map(lambda row: {"text": row["text"].upper()})
    assert len(list(tmp_path.glob("one/*.arrow"))) == 4
    datasets.DatasetDict(train=data, test=data.select([0])).save_to_disk(tmp_path / "both")
    datasets.DatasetDict(train=data).save_to_disk(tmp_path / "alone")
    data.save_to_disk(tmp_path / "part", num_shards=2)
    (tmp_path / "part/data-00001-of-00002.arrow").unlink()
    root = publish()
    for pattern in ("one", "one/*", "one/*.arrow", "both/train", "alone"):
        assert read(f"{root}/{pattern}") == (["one", "two"], "")
    assert read(f"{root}/one/cache-*") == (["ONE", "TWO"], "")
    for pattern in ("both", "both/*"):
        with pytest.raises(ValueError, match=r"holds the splits \['train', 'test'\].*both/train"):
            Corpus(f"{root}/{pattern}")
    with pytest.raises(FileNotFoundError, match=r"data-00001-of-00002\.arrow is in the state\.json"):
        Corpus(f"{root}/part")


@pytest.mark.parametrize("state", ['{"_data_files": [', json.dumps({"_data_files": [1]})])
def test_a_damaged_state_is_named(tmp_path, state):
    write(tmp_path / "a.arrow", ["one"])
    (tmp_path / "state.json").write_text(state)
    with pytest.raises(ValueError, match=r"state\.json is damaged"):
        Corpus(tmp_path)
