"""The command inspect, on a row of Rows."""

import json

import pytest

from fastbpe import Mix, Rows
from tests.support import encodings
from tests.support.shards import tokenize, write_lines


@pytest.fixture
def inspect(run, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("web", "code"):
        texts = [f"{name} number {number}" for number in range(30)]
        tokenize(
            write_lines(tmp_path / f"{name}.jsonl", texts), tmp_path / name, shard_size=50, validation=0.2
        )
    return lambda line: run("inspect", *line.split())


def shown(row):
    return 0, encodings.real("gpt2").decode(row["input_ids"].tolist()) + "\n", ""


def test_the_first_row_in_stored_order(run, tmp_path, out):
    tokenize(write_lines(tmp_path / "text.jsonl", ["a b", "c d e"]), out)
    assert run("inspect", out, "--row", 0, "--seq-len", 4, "--no-shuffle")[1] == "a b<|endoftext|>c\n"


@pytest.mark.parametrize(
    ("flags", "source", "options"),
    [
        ("", "web", {}),
        (
            "--seed 5 --length 100 --labels unshifted",
            "web",
            {"seed": 5, "length": 100, "labels": "unshifted"},
        ),
        ("--split val", "web/val_*", {}),
    ],
)
def test_a_row_is_that_of_rows(inspect, flags, source, options):
    rows = Rows(source, seq_len=4, **options)
    for number in (0, 1, len(rows) - 1, -2):
        assert inspect(f"web --row {number} --seq-len 4 {flags}") == shown(rows[number])


def test_a_row_of_a_mix_and_its_origin(inspect, tmp_path):
    sources, weights = {"w": "web", "c": "code"}, [(0, {"w": 1, "c": 1}), (24, {"w": 0, "c": 1})]
    (tmp_path / "mix.json").write_text(json.dumps({"sources": sources, "weights": weights}))
    rows = Rows(Mix(sources, weights=weights), seq_len=6)
    for number in range(6):
        assert inspect(f"mix.json --row {number} --seq-len 6") == shown(rows[number])
    printed = inspect("mix.json --row 5 --seq-len 6 --origin")[1]
    assert list(map(json.loads, printed.splitlines())) == rows.origin(5)


def test_a_row_at_a_url(inspect, web, tmp_path):
    url = web.put_folder(tmp_path / "web")
    assert inspect(f"{url} --row 3 --seq-len 8") == shown(Rows("web", seq_len=8)[3])


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("web --row 0", "both --row and --seq-len"),
        ("web --seed 1", "both --row and --seq-len"),
        ("web --row 1000 --seq-len 4", "there is no row 1000"),
        ("web --row 0 --seq-len 4 -e roberta", "the shards were made with"),
        ("web/manifest.json --row 0 --seq-len 4", "web/manifest.json is not a Mix"),
        ("web.jsonl --row 0 --seq-len 4", "Rows reads token shards"),
    ],
)
def test_a_mistake_is_one_line(inspect, line, message):
    status, printed, errors = inspect(line)
    assert (status, printed, errors.count("\n"), message in errors) == (1, "", 1, True)
