"""Adding files to a finished folder."""

import json
import shutil

import pytest

import fastbpe
from fastbpe._cli import main
from tests.support import encodings
from tests.support.accidents import stopped_at, stopped_at_every_step
from tests.support.shards import (
    FORMATS,
    content,
    numbers_in,
    origins_in,
    read_back,
    shards_only,
    tokenize,
    write_records,
)

OPTIONS = {"shard_size": 300, "validation": 0.2}


@pytest.fixture
def old(tmp_path):
    return write_records(tmp_path / "in" / "m.jsonl", range(100, 200))


@pytest.mark.parametrize("format", FORMATS)
def test_old_shards_stay_and_new_files_follow_them(old, out, tmp_path, format):
    options = {**OPTIONS, "format": format, "provenance": True}
    tokenize(old, out, append=True, **options)
    before = shards_only(out)
    write_records(old.with_name("a.jsonl"), range(200, 260))
    tokenize(old.parent, out, append=True, **options)
    last = write_records(old.with_name("z.jsonl"), range(260, 300))
    for rank in range(2):
        manifest = tokenize(last, out, append=True, rank=rank, world_size=2, **options)
    after = content(out)
    assert before.items() <= after.items()
    assert [file["name"] for file in manifest["inputs"]["files"]] == ["m.jsonl", "a.jsonl", "z.jsonl"]
    assert main(["verify", str(out)]) == 0

    tokenize(write_records(tmp_path / "all.jsonl", range(100, 300)), tmp_path / "once", **options)
    assert read_back(out) == read_back(tmp_path / "once")
    assert numbers_in(out, "val", format) == numbers_in(tmp_path / "once", "val", format)
    inputs = [(number >= 200) + (number >= 260) for number in numbers_in(out, "train", format)]
    assert [origin["input"] for origin in origins_in(out)] == inputs
    assert tokenize(old.parent, out, append=True, **options) == manifest
    assert content(out) == after


@pytest.mark.parametrize("folder", ["earlier", "later"])
def test_a_new_file_may_have_the_name_and_size_of_an_old_one(old, out, tmp_path, folder):
    tokenize(old, out)
    twin = write_records(tmp_path / folder / old.name, range(240, 340))
    assert twin.stat().st_size == old.stat().st_size
    with pytest.raises(ValueError, match="give the earlier one too"):
        tokenize(twin, out, append=True)
    for _ in range(2):
        tokenize(sorted([old, twin]), out, append=True)
        assert numbers_in(out) == [*range(100, 200), *range(240, 340)]


def test_what_could_repeat_or_lose_documents_is_refused(old, out):
    tokenize(old, out, **OPTIONS)
    new, before = write_records(old.with_name("n.jsonl"), range(5)), content(out)

    def refused(message, paths, **options):
        with pytest.raises(ValueError, match=message):
            tokenize(paths, out, **{**OPTIONS, "append": True, **options})
        assert content(out) == before

    refused("to add files, give append=True", old.parent, append=False)
    refused("validation was 0.2", new, validation=0.1)
    refused("another vocabulary", new, name="roberta")
    refused("need files", iter(["a text"]))
    new.write_text("{oops\n")
    refused(r"n\.jsonl, line 1: not valid JSON", new)
    write_records(old, range(100, 201))
    refused(r"m\.jsonl differs from the file of that name", old)
    (out / "val_000000.idx").unlink()
    before = content(out)
    refused(r"val_000000\.idx is missing", new)


def test_one_file_for_each_split_cannot_grow(old, out):
    tokenize(old, out, format="nanogpt")
    with pytest.raises(ValueError, match="never rewrites a shard"):
        tokenize(write_records(old.with_name("n.jsonl"), range(5)), out, format="nanogpt", append=True)


def test_old_files_that_cannot_be_checked_are_told(old, out):
    gone = write_records(old.with_name("a.jsonl"), range(100))
    tokenize(old.parent, out)
    gone.unlink()
    write_records(old.with_name("z.jsonl"), range(200, 210))
    with pytest.warns(UserWarning, match=r"m\.jsonl, are taken to be in"):
        tokenize(old.parent, out, append=True)
    assert numbers_in(out) == list(range(210))


def test_an_append_can_stop_anywhere_and_the_folder_reads_meanwhile(tmp_path, out):
    encoding, base = encodings.small(specials={"<end>": 256}), tmp_path / "base"
    first, second, third = (write_records(tmp_path / f"{n}.jsonl", [n, n + 1]) for n in (0, 7, 14))

    def run(out, paths=(first, second), append=True):
        fastbpe.tokenize(encoding, paths, out, eos=256, shard_size=5, append=append)

    run(base, first)
    run(shutil.copytree(base, out))
    assert stopped_at_every_step(run, lambda to: shutil.copytree(base, to), tmp_path, content(out), 2) > 30

    for step in range(0, 200, 3):
        copy = shutil.copytree(base, tmp_path / f"meanwhile-{step}")
        if not stopped_at(step, lambda copy=copy: run(copy)):
            break
        if json.loads((copy / "manifest.json").read_text())["documents"] == 4:
            run(copy, third)
            assert len(read_back(copy)) == 6
        elif (copy / ".fastbpe" / "job.json").exists():
            assert read_back(copy) == read_back(base)
            for append in (False, True):
                with pytest.raises(ValueError, match=r"appending to .* has not finished"):
                    run(copy, first, append)


def test_every_setting_that_differs_is_named(old, out):
    tokenize(old, out, **OPTIONS)
    with pytest.raises(ValueError, match=r"shard_size was 300.*validation was 0\.2.*same ones"):
        tokenize(old, out, append=True)


def test_a_new_file_with_another_field_is_not_skipped_in_silence(old, out):
    tokenize(old, out)
    (new := old.with_name("n.jsonl")).write_text('{"content": "a"}\n' * 50)
    with pytest.warns(UserWarning, match=r"n\.jsonl gives only bad records"):
        assert tokenize(new, out, append=True, on_error="skip")["skipped"] == 50
