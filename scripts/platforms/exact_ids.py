"""Checks ids where the oracles are slow or missing: under an emulator, or in a bare installation.

`python -m scripts.platforms.exact_ids record FILE` saves texts and the oracles' ids for them.
`python exact_ids.py check FILE [KERNEL...]` needs only fastbpe. It tries every kernel, and expects those.
"""

import pickle
import random
import sys
from array import array
from pathlib import Path


def record(file: Path) -> None:
    from tests.support import samples, vocabularies
    from tests.support.small_vocabularies import oracle

    rng = random.Random(0)
    texts = samples.english()[::8] + samples.code()[::8] + samples.chinese()[::4]
    texts += samples.multilingual()[::8]
    texts += [samples.tricky_text(rng) for _ in range(1500)]
    texts += [stem * size for stem in "q\0 7я中😀" for size in (*range(70), 255, 256, 257, 3000)]
    points = [chr(point) for point in range(0, 0x32400, 23) if not 0xD800 <= point < 0xE000]
    texts += ["".join(f"a{c} {c}1" for c in points[i : i + 64]) for i in range(0, len(points), 64)]
    cases = {}
    for name in vocabularies.NAMES:
        encode, _ = oracle(name)
        cases[str(vocabularies.path(name))] = [array("I", encode(text)) for text in texts]
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_bytes(pickle.dumps((texts, cases)))


def check(file: Path, named: list[str]) -> None:
    import fastbpe
    from fastbpe._core import dispatch

    kernels = dispatch.supported_kernels()
    assert not named or kernels == named, kernels
    assert fastbpe.kernel() == kernels[0], fastbpe.kernel()
    texts, cases = pickle.loads(file.read_bytes())
    utf8 = [text.encode() for text in texts]
    for kernel in kernels:
        dispatch.use_kernel(kernel)
        for path, expected in cases.items():
            encoding = fastbpe.load(path)
            # The first pass merges and transcodes; the second finds words in the cache and validates UTF-8.
            for flat in encoding.encode_flat(texts, num_threads=1), encoding.encode_flat(utf8, num_threads=2):
                for text, ids, right in zip(texts, flat, expected, strict=True):
                    assert ids.tobytes() == right.tobytes(), f"{kernel}, {path}: {text[:200]!a}"
        count = sum(len(ids) for expected in cases.values() for ids in expected)
        print(f"{kernel}: {count:,} ids of {len(cases)} vocabularies are exact, in {fastbpe.__path__[0]}")


if __name__ == "__main__":
    match sys.argv[1:]:
        case ["record", name]:
            record(Path(name))
        case ["check", name, *names]:
            check(Path(name), names)
        case _:
            sys.exit(__doc__)
