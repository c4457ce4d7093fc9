"""The command inspect, on shards."""

import json
import re

import pytest

from fastbpe._cli import shared
from tests.support.shards import expected, read_back, tokenize, write_lines


def test_inspect_prints_totals_and_a_histogram(run, text, out):
    tokenize(text, out, shard_size=50_000, validation=0.1)
    lengths = [len(ids) + 1 for ids in expected()]
    status, printed, _ = run("inspect", out)
    assert status == 0
    assert f"documents   {len(lengths)}\ntokens      {sum(lengths):,}\n" in printed
    assert f"lengths     1 to {max(lengths):,}," in printed
    rows = re.findall(r"^ +(\d+)(?: - (\d+))? +(\d+) ?#*$", printed.replace(",", ""), re.MULTILINE)
    assert sum(int(count) for *_, count in rows) == len(lengths)
    for low, high, count in rows:
        assert int(count) == sum(int(low) <= length <= int(high or low) for length in lengths)
    assert f"documents   {len(read_back(out / 'val*'))}\n" in run("inspect", out, "--split", "val")[1]


@pytest.mark.parametrize(
    "name", ["secret-project", "/etc/passwd", "../v.json", "~/v", "mine/v", "gpt2", "https://host.invalid/v"]
)
def test_a_manifest_cannot_name_a_path_to_open(run, tmp_path, out, monkeypatch, name):
    """Nor is the Hub told the name of a private file. "mine/v" and "gpt2" look public, but are paths here."""
    monkeypatch.chdir(tmp_path)
    (tmp_path / "mine" / "v").mkdir(parents=True)
    (tmp_path / "gpt2").touch()
    tokenize(write_lines(tmp_path / "text.jsonl", ["a"]), out)
    listing = json.loads((out / "manifest.json").read_text())
    listing["vocabulary"]["name"] = name
    (out / "manifest.json").write_text(json.dumps(listing))
    assert run("inspect", out, "--document", 0, "-e", "gpt2")[1] == "a<|endoftext|>\n"
    monkeypatch.setattr(shared, "load_encoding", lambda args: pytest.fail(f"looked for {args.encoding}"))
    assert f"{name!r}: give its file or name with -e" in run("inspect", out, "--document", 0)[2]


def test_inspect_prints_any_document_as_harmless_text(run, tmp_path, out):
    tokenize(write_lines(tmp_path / "text.jsonl", ["a", "b", "龘\tred\x1b[31m\r\nend"]), out, shard_size=4)
    assert run("inspect", out, "--document", 2)[1] == "龘\tred\\x1b[31m\\r\nend<|endoftext|>\n"
    assert "no document 3: the shards hold 3" in run("inspect", out, "--document", 3)[2]
    assert "no document -1" in run("inspect", out, "--document", -1)[2]
    assert "another fingerprint" in run("inspect", out, "--document", 0, "-e", "roberta")[2]
    (out / "manifest.json").unlink()
    assert "give it with -e" in run("inspect", out, "--document", 1)[2]
    assert run("inspect", out, "--document", 1, "-e", "gpt2")[1] == "b<|endoftext|>\n"
    assert "documents   3\n" in run("inspect", out)[1]


def test_inspect_reads_a_url_as_it_reads_a_folder(run, store, tmp_path, out):
    tokenize(write_lines(tmp_path / "text.jsonl", ["a", "b c", "d", "e"]), out, validation=0.5)
    url, options = store.put_folder(out, "shards/"), ["--storage-options", json.dumps(store.options)]
    for inside, more in [("", []), ("", ["-e", "gpt2"]), ("/train_000000.bin", ["--document", 0, *options])]:
        local = run("inspect", f"{out}{inside}", *more)
        assert (local[0], run("inspect", url + inside, *more)) == (0, local)


def test_a_url_without_a_manifest_is_a_text_if_a_vocabulary_is_given(run, web):
    assert run("inspect", f"{web.url}/page", "-e", "gpt2")[1].startswith("http|://|127|")
    assert run("inspect", f"{web.url}/page")[0] == 1
