"""The commands encode, decode, count and inspect, and what all commands share."""

import gzip
import io
import json
import os
import subprocess
import sys

import pytest

from fastbpe import Corpus
from fastbpe._cli import main
from tests.support import vocabularies
from tests.support.documents import zstd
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


@pytest.mark.parametrize("codec", ["utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "utf-32-be"])
@pytest.mark.parametrize("compress", [bytes, gzip.compress, zstd.compress])
def test_text_is_opened_as_a_corpus_opens_it(run, tmp_path, codec, compress):
    small().save(tmp_path / "v.json")  # its ids are the bytes
    (tmp_path / "text").write_bytes(data := compress("hé".encode(codec)))
    assert list(Corpus("text")) == ["hé"]
    assert run("encode", "text", "-e", "v.json") == (0, b"104 195 169\n", "")
    assert run("count", "-e", "v.json", stdin=data) == (0, b"3\n", "")
    assert run("decode", "-e", "v.json", stdin=compress("[104,\r\n 105]".encode(codec))) == (0, b"hi", "")


def test_a_pipe_may_be_named(run):
    reading, writing = os.pipe()
    with open(reading), open(writing, "wb") as pipe:
        pipe.write(gzip.compress(b"hello"))
        pipe.close()
        assert run("encode", f"/dev/fd/{reading}") == (0, b"31373\n", "")


def test_text_at_a_url(run, store):
    url, options = store.put("a.txt.gz", gzip.compress(b"hello world")), json.dumps(store.options)
    assert run("count", url, "--storage-options", options) == (0, f"2 {url}\n".encode(), "")
    assert run("decode", store.put("ids", "31373"), "--storage-options", options) == (0, b"hello", "")
    status, printed, errors = run("encode", f"{store.url}/absent.txt")
    assert (status, printed, errors.count("\n"), "absent.txt" in errors) == (1, b"", 1, True)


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


def test_inspect_says_that_a_path_is_read_as_a_text(run, tmp_path):
    status, _, errors = run("inspect", "-e", "gpt2", str(tmp_path))
    assert status == 0 and "is read as a text" in errors


def test_decode_keeps_escapes_from_a_terminal(run, monkeypatch):
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    assert run("decode", stdin=b"215 58 198")[1] == b"\\x1b[\n"


@pytest.mark.parametrize(
    ("arguments", "stdin", "message"),
    [
        (["encode", "missing.txt"], b"", "missing.txt: No such file"),
        (["count", "."], b"", "directory"),
        (["encode"], b"ab\xff", "standard input is not valid UTF-8 at byte 2"),
        (["count"], "a\nb".encode("utf-16") + b"\0\xd8a\0", "is not valid Unicode text, in line 2"),
        (["count"], gzip.compress(b"hello", mtime=0)[:-3], "cut short"),
        (["count"], "龘 and more".encode("utf-16-le"), "UTF-16 with no byte-order mark"),
        (["count"], b"PK\3\4....", "standard input is a zip archive"),
        (["count"], b"version https://git-lfs.github.com/spec/v1\noid sha256:00\n", "Git LFS pointer"),
        (["count", "--storage-options", "anon"], b"", "expected a JSON object"),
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
