"""The commands encode, decode, count and inspect, and what all commands share."""

import io
import json
import os
import subprocess
import sys

import pytest

from fastbpe._cli import main
from tests.support import vocabularies
from tests.support.encodings import small


@pytest.fixture
def run(capsysbinary, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)

    def call(command, *arguments, stdin=b"", vocabulary="gpt2"):
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(stdin)))
        try:
            status = main([command, "-e", str(vocabularies.path(vocabulary)), *arguments])
        except SystemExit as stop:
            status = stop.code
        out, err = capsysbinary.readouterr()
        return status, out, err.decode()

    return call


def test_encode_then_decode_gives_the_same_bytes(run, tmp_path):
    text = "héllo\r\nwörld <|endoftext|> 龘\n".encode() * 5000
    (tmp_path / "text").write_bytes(text)
    status, ids, _ = run("encode", "text")
    assert (status, list(map(int, ids.split()))) == (
        0,
        vocabularies.tiktoken_oracle("gpt2").encode(text.decode()),
    )
    assert run("decode", stdin=ids) == (0, text, "")


def test_special_tokens_and_the_template(run):
    assert run("encode", "--allow-special", stdin=b"hello<|endoftext|>") == (0, b"31373 50256\n", "")
    assert run("encode", "--add-special-tokens", stdin=b"a", vocabulary="mistral_sp") == (0, b"1 264\n", "")
    assert run("encode") == (0, b"\n", "")


@pytest.mark.parametrize("codec", ["utf-8-sig", "utf-16"])
def test_a_byte_order_mark_is_not_text(run, codec):
    assert run("encode", stdin="hello".encode(codec)) == (0, b"31373\n", "")
    assert run("decode", stdin="[31373,\r\n 995]".encode(codec)) == (0, b"hello world", "")


def test_count(run, tmp_path):
    (tmp_path / "a").write_text("hello world")
    (tmp_path / "b\x1b").write_text("<|endoftext|>")
    assert run("count", "a", "b\x1b") == (0, b"2 a\n7 b\\x1b\n9 total\n", "")
    assert run("count", "--allow-special", stdin=b"<|endoftext|>") == (0, b"1\n", "")


def test_inspect_shows_tokens_and_keeps_escapes_as_text(run):
    _, out, _ = run("inspect", "hello\x1b[\n龘")
    assert out.decode().splitlines()[:2] == [r"hello|\x1b|[|\n|\xe9\xbe|\x98", "31373 215 58 198 11737 246"]
    _, out, _ = run("inspect", "--color", "always", "hello world")
    assert out.startswith(b"\x1b[30;48;5;153mhello\x1b[0m\x1b[30;48;5;223m world\x1b[0m\n")


def test_decode_keeps_escapes_from_a_terminal(run, monkeypatch):
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    assert run("decode", stdin=b"215 58 198")[1] == b"\\x1b[\n"


@pytest.mark.parametrize(
    ("arguments", "stdin", "message"),
    [
        (["encode", "missing.txt"], b"", "missing.txt: No such file"),
        (["count", "."], b"", "directory"),
        (["encode"], b"ab\xff", "standard input is not valid UTF-8 at byte 2"),
        (["decode"], b"1 two", "item 2, 'two', is not an id"),
        (["decode"], b"-1", "'-1', is not an id"),
        (["decode"], b"50257", "id 50257 is not in the vocabulary"),
        (["decode"], b"9999999999", "9999999999 is not an id"),
        (["encode", "-e", "./nothing.json"], b"", "nothing.json"),
        (["encode", "-e", "nothing.fastbpe"], b"", "nothing.fastbpe: No such file"),
        (["encode", "--nonsense"], b"", "--nonsense"),
        (["transcode"], b"", "transcode"),
    ],
)
def test_a_mistake_is_one_line(run, arguments, stdin, message):
    status, out, err = run(*arguments, stdin=stdin)
    assert status != 0
    assert (out, err.count("\n")) == (b"", 1)
    assert message in err


def test_a_warning_is_one_line(run, tmp_path):
    small(specials={"<a>": 256}).save(tmp_path / "v.json")
    document = json.loads((tmp_path / "v.json").read_bytes())
    document["added_tokens"][0]["id"] = 300
    (tmp_path / "v.json").write_text(json.dumps(document))
    status, out, err = run("encode", "-e", "v.json", stdin=b"a")
    assert (status, out, err.count("\n")) == (0, b"97\n", 1)
    assert err.startswith("fastbpe: 1 added tokens are renumbered")


def test_the_module_runs_and_stops_quietly_when_its_reader_leaves():
    command = [sys.executable, "-m", "fastbpe", "encode", "-e", vocabularies.path("gpt2")]
    with subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=subprocess.PIPE
    ) as child:
        child.stdin.write(b"hello world " * 100_000)
        child.stdin.close()
        assert child.stdout.read(9) == b"31373 995"
        child.stdout.close()
        assert (child.stderr.read(), child.wait()) == (b"", 141)


def in_shell(line, folder, **environment):
    """Runs a shell line in which `fastbpe` is the command with a small vocabulary."""
    small().save(folder / "v.json")
    function = f'fastbpe() {{ "{sys.executable}" -m fastbpe "$@" -e v.json; }}'
    environment = os.environ | environment
    done = subprocess.run(
        ["sh", "-c", f"{function}; {line}"], cwd=folder, env=environment, capture_output=True
    )
    return done.returncode, done.stdout, done.stderr.decode()


@pytest.mark.parametrize(
    ("line", "unbuffered", "reason"),
    [
        ("ulimit -f 1; fastbpe decode ids >out", "1", "File too large"),  # the first write is short
        ("ulimit -f 1; fastbpe encode ids >out", "1", "File too large"),
        ("fastbpe count ids >/dev/full", "", "No space left on device"),
        ("fastbpe --help >/dev/full", "1", "No space left on device"),
        ("fastbpe decode ids >&-", "", "it is closed"),
    ],
)
def test_output_that_cannot_be_written_is_one_line_and_a_failure(tmp_path, line, unbuffered, reason):
    if "/dev/full" in line and not os.path.exists("/dev/full"):
        pytest.skip("this system has no /dev/full")
    (tmp_path / "ids").write_text("97 " * 20_000)
    status, _, errors = in_shell(line, tmp_path, PYTHONUNBUFFERED=unbuffered)
    assert (status, errors) == (1, f"fastbpe: standard output: {reason}\n")


def test_other_closed_streams_and_a_narrow_output_encoding(tmp_path):
    assert in_shell("fastbpe encode <&-", tmp_path) == (1, b"", "fastbpe: standard input: it is closed\n")
    assert in_shell("fastbpe encode absent 2>&-", tmp_path) == (1, b"", "")
    (tmp_path / "é").write_text("a")
    assert in_shell("fastbpe count é", tmp_path, PYTHONIOENCODING="ascii") == (0, b"1 \\xe9\n", "")
