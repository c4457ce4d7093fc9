"""The commands tokenize and verify."""

import json
import re
import shutil
import sys

import pytest

from tests.support.shard_oracles import datatrove
from tests.support.shards import EOS, content, documents, read_back, tokenize, write_records


def test_the_command_is_the_function(run, text, out, tmp_path):
    text.write_text(text.read_text().replace('{"text"', '{"body"') + "oops\n")
    options = (
        "--format llmc --shard-size 0.05M --validation 0.1 --bos 7 --eos <|endoftext|> --field body -j 3"
    )
    flags = ["--allow-special", "--on-error", "skip", "--input-format", "jsonl"]
    status, printed, errors = run(
        "tokenize", "-e", "gpt2", text.parent / "*", "-o", out, *options.split(), *flags
    )
    settings = {"format": "llmc", "shard_size": 50_000, "validation": 0.1, "bos": 7, "field": "body"}
    settings |= {"allowed_special": "all", "on_error": "skip", "input_format": "jsonl"}
    manifest = tokenize(text, tmp_path / "same", **settings)
    assert (status, errors, content(out)) == (0, "", content(tmp_path / "same"))
    assert f"{len(documents())} documents, {manifest['tokens']:,} tokens" in printed
    assert "bad records skipped: 1" in printed


def test_the_options_for_records(run, tmp_path, out):
    flags = ["--id-field", "id", "--validation", "0.2", "--validation-by", "id", "--shuffle", "--seed", "4"]
    options = {"id_field": "id", "validation": 0.2, "validation_by": "id", "shuffle": True, "seed": 4}
    for start in (0, 50):
        path = write_records(tmp_path / f"{start}.jsonl", range(start, start + 50))
        assert run("tokenize", "-e", "gpt2", path, "-o", out, "--append", *flags)[0] == 0
        tokenize(path, tmp_path / "same", append=True, **options)
    assert content(out) == content(tmp_path / "same")
    run("tokenize", "-e", "gpt2", path, "-o", tmp_path / "origins", "--provenance")
    assert (tmp_path / "origins" / "train_000000.origins").exists()


def test_it_says_how_to_keep_validation_from_datatrove(run, text, out):
    printed = run("tokenize", "-e", "gpt2", text, "-o", out, "--format", "datatrove", "--validation", 0.2)[1]
    pattern = re.search(r'filename_pattern="(.*)"', printed)[1]
    dataset = datatrove("utils.dataset").DatatroveFolderDataset(str(out), 8, filename_pattern=pattern)
    assert (len(dataset.files), len(list(out.glob("*.ds")))) == (1, 2)
    assert len(dataset) == (out / "train_000000.ds").stat().st_size // 2 // 9


def test_a_validation_split_with_no_document_is_one_line(run, text, out):
    status, _, errors = run("tokenize", "-e", "gpt2", text, "-o", out, "--validation", "1e-9")
    assert (status, errors.count("\n")) == (0, 1)
    assert "has no val file" in errors


def test_ranks_and_separators(run, tmp_path, out):
    (tmp_path / "book.txt").write_text("a\n\nb\n\n" * 20_000)
    command = ["tokenize", "-e", "gpt2", tmp_path / "book.txt", "-o", out, "--separator", r"\n\n"]
    assert "rank 1 has done its part" in run(*command, "--rank", 1, "--world-size", 2)[1]
    assert "has not finished" in run("verify", out)[2]
    assert "40,000 documents" in run(*command, "--rank", 0, "--world-size", 2)[1]
    assert read_back(out)[:2] == [[64, EOS], [65, EOS]]


def test_a_terminal_gets_a_bar_with_speed_and_time_left(run, text, out, monkeypatch):
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    assert re.search(r"encoding: 100%.*<\d\d:\d\d, .*B/s", run("tokenize", "-e", "gpt2", text, "-o", out)[2])
    assert run("tokenize", "-e", "gpt2", text, "-o", out / "quiet", "-q")[2] == ""


def test_a_log_gets_it_once_the_job_is_long(run, text, out, monkeypatch):
    monkeypatch.setattr("fastbpe._util.progress.LOG_SECONDS", 1e-6)
    assert "encoding: 100%" in run("tokenize", "-e", "gpt2", text, "-o", out)[2]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("tokenize -e gpt2 absent.jsonl -o out", "no files to read at 'absent.jsonl'"),
        ("tokenize -e gpt2 in -o in/text.jsonl", "Not a directory"),
        ("tokenize -e gpt2 in -o out --shard-size 1.5", "a number of tokens"),
        ("tokenize -e gpt2 in -o out --eos end", "not a special token"),
        ("tokenize -e gpt2 in -o out --ray local", "pip install ray"),
        ("tokenize -e cl100k_base in -o out --format nanogpt", "up to 65535"),
        ("verify absent", "absent: No such file"),
        ("verify in", "no readable manifest.json"),
        ("inspect in", "no shards in in"),
        ("inspect absent/", "no files to read"),
    ],
)
def test_a_mistake_is_one_line(run, text, tmp_path, monkeypatch, arguments, message):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setitem(sys.modules, "ray", None)
    status, printed, errors = run(*arguments.split())
    assert (bool(status), printed, errors.count("\n")) == (True, "", 1)
    assert message in errors


def test_verify_names_all_that_is_wrong(run, text, out):
    tokenize(text, out, shard_size=30_000)
    assert run("verify", out)[0] == 0
    data = bytearray((out / "train_000000.bin").read_bytes())
    data[1000] ^= 1
    (out / "train_000000.bin").write_bytes(data)
    (out / "train_000001.idx").unlink()
    size = (out / "train_000002.bin").stat().st_size
    (out / "train_000002.bin").write_bytes(b"")
    shutil.copy(out / "train_000003.bin", out / "train_000099.bin")
    status, printed, errors = run("verify", out)
    assert printed.splitlines() == [
        "train_000000.bin: damaged: the checksum differs",
        "train_000001.idx: missing",
        f"train_000002.bin: damaged: 0 bytes instead of {size:,}",
        "train_000099.bin: not in the manifest",
    ]
    assert (status, "in 4 files" in errors) == (1, True)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda m: m["shards"].pop(), "documents do not add up"),
        (lambda m: m["shards"][0].update(tokens=1), "does not fit its count"),
        (lambda m: m["shards"][1].pop("files"), "shards[1].files is missing"),
        (lambda m: m["shards"][0]["files"][0].update(name="../text"), "not those of a shard"),
        (lambda m: m["settings"].update(format="zip"), "no format is 'zip'"),
    ],
)
def test_a_damaged_manifest(run, text, out, change, message):
    manifest = tokenize(text, out, shard_size=100_000)
    change(manifest)
    for data, complaint in [(json.dumps(manifest), message), (json.dumps(manifest)[:200], "is damaged")]:
        (out / "manifest.json").write_text(data)
        for command in ("verify", "inspect"):
            status, _, errors = run(command, out)
            assert (status, complaint in errors) == (1, True)
