"""A Packer's state is refused, or resumes exactly. One whose checksum was forged still cannot crash it."""

import contextlib
import functools
import json
import random
import zlib
from itertools import islice

import fastbpe
from fastbpe._packing.checkpoint import PackerPosition
from tests.support.encodings import small
from tests.support.packing_reference import plain, random_documents

DOCUMENTS = random_documents(random.Random(0), 30)


@functools.cache
def runs(folder):
    """For each kind of source: how to make its Packer, a state, and the batches after that."""
    files = [folder / "a.jsonl", folder / "b.jsonl"]
    for file in files:
        file.write_text("".join(json.dumps({"text": f"{file.name} {ids[:5]}"}) + "\n" for ids in DOCUMENTS))
    corpus = {"encoding": small(), "eos": 0}
    sources = [
        (DOCUMENTS, {}),
        (DOCUMENTS, {"strategy": "best_fit", "mask_documents": True, "steps": 60}),
        (fastbpe.Corpus(files, shuffle=True), corpus),
        (fastbpe.Corpus(files, weights=[1, 2], rank=1, world_size=2), {**corpus, "labels": "unshifted"}),
    ]
    found = []
    for source, options in sources:
        make = functools.partial(fastbpe.Packer, source, batch_size=2, seq_len=8, prefetch=0, **options)
        batches = iter(packer := make())
        next(batches), next(batches)
        found.append((make, packer.state_dict(), plain(islice(batches, 3))))
    return found


def seeds(folder):
    return [json.dumps({"run": n, "state": state}).encode() for n, (_, state, _) in enumerate(runs(folder))]


def resume(make, state):
    packer = make()
    packer.load_state_dict(state)
    return plain(islice(packer, 3))


def run(data, folder):
    """Returns whether the state was accepted."""
    try:
        document = json.loads(data)
        (make, _, expected), state = runs(folder)[document["run"]], dict(document["state"])
    except (ValueError, LookupError, TypeError, RecursionError):
        return False
    accepted = False
    with contextlib.suppress(ValueError):
        assert resume(make, state) == expected
        accepted = True
    position = json.dumps({name: state.get(name) for name in PackerPosition._fields}, sort_keys=True)
    with contextlib.suppress(
        ValueError, LookupError, TypeError, AttributeError, ArithmeticError, StopIteration
    ):
        resume(make, {**state, "checksum": zlib.crc32(position.encode())})
    return accepted
