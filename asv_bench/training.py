"""Runs fastbpe's trainer and the others on the same text, each sample in a new process.

    speed    seconds and peak MiB to a BPE vocabulary, with GPT-2's pattern, the only one that all have
    methods  seconds and peak MiB of each of our methods, and its bytes per token on held-out documents
    replay   seconds to apply merges in one batch, and one by one
Trainers that are not installed are left out: tokenizers has one up to 0.23, and none in 1.0.
A `!` marks a trainer whose tokens are not the same as ours.
"""

import argparse
import importlib.util
import json
import resource
import statistics
import sysconfig
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from side_by_side import clock, isolated, read_documents, resident_mebibytes

from tests.support import samples, vocabularies, wheels

METHODS = ["bpe", "superbpe", "boundless", "bne"]
WHEELS = [samples.TRANSLATIONS, vocabularies.IN_WHEELS["o200k_base.tiktoken"][0], "sympy==1.14.0"]
SEPARATOR = b"\x00\x01\x02"

Run = Callable[[], Callable[[], list[bytes]]]  # trains, and gives a way to list the tokens off the clock


def fastbpe(texts: list[str], size: int) -> Run:
    from fastbpe import train

    return lambda: train(texts, size, pattern="gpt2", progress=False).token_byte_values


def gigatoken(texts: list[str], size: int) -> Run:
    from gigatoken import train_bpe

    data = SEPARATOR.join(text.encode() for text in texts)
    return lambda: train_bpe(data, size, [], separator=SEPARATOR)[0].values


def rustbpe(texts: list[str], size: int) -> Run:
    from rustbpe import Tokenizer

    def run() -> Callable[[], list[bytes]]:
        tokenizer = Tokenizer()
        tokenizer.train_from_iterator(iter(texts), size, pattern=vocabularies.PATTERNS["gpt2"])
        return lambda: [bytes(token) for token, _ in tokenizer.get_mergeable_ranks()]

    return run


def tokenizers(texts: list[str], size: int) -> Run:
    from tokenizers import Tokenizer, models, pre_tokenizers, trainers

    from fastbpe._vocabulary.alphabet import unspell

    def run() -> Callable[[], list[bytes]]:
        tokenizer = Tokenizer(models.BPE())
        tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
        alphabet = pre_tokenizers.ByteLevel.alphabet()
        trainer = trainers.BpeTrainer(vocab_size=size, initial_alphabet=alphabet, show_progress=False)
        tokenizer.train_from_iterator(texts, trainer)
        return lambda: [unspell(token) for token in tokenizer.get_vocab()]

    return run


def installed(name: str) -> bool:
    found = importlib.util.find_spec(name)
    return found is not None and (
        name != "tokenizers" or Path(found.origin or "").with_name("trainers").exists()
    )


def source_files() -> Iterator[bytes]:
    library = Path(sysconfig.get_path("stdlib"))
    yield from (
        file.read_bytes() for file in sorted(library.rglob("*.py")) if "site-packages" not in file.parts
    )
    for requirement in WHEELS:
        with wheels.wheel(requirement) as archive:
            yield from (archive.read(name) for name in archive.namelist() if name.endswith((".py", ".po")))


def corpus(sources: list[str], megabytes: float) -> list[str]:
    texts = (text for source in sources for text in read_documents(source))
    found, size = [], 0
    for text in texts if sources else (data.decode(errors="replace") for data in source_files()):
        if size >= 1e6 * megabytes:
            break
        found.append(text)
        size += len(text.encode())
    return found


def timed(run: Callable[[], Any]) -> tuple[Any, dict[str, float]]:
    """The peak is at least the memory that `clock` touches beforehand."""
    before = resident_mebibytes()
    result, seconds = clock(run)
    return result, {"s": seconds, "MiB": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024 - before}


def speed(name: str, texts: list[str], size: int) -> dict[str, Any]:
    tokens, figures = timed(globals()[name](texts, size))
    return {**figures, "tokens": set(tokens())}


def methods(method: str, texts: list[str], size: int) -> dict[str, Any]:
    from fastbpe import train

    seen, unseen = [text for i, text in enumerate(texts) if i % 20], texts[::20]
    encoding, figures = timed(lambda: train(seen, size, method=method, progress=False))
    flat, seconds = clock(lambda: encoding.encode_flat(unseen, num_threads=1))
    length = sum(len(text.encode()) for text in unseen)
    return {**figures, "bytes/token": length / len(flat.ids), "encode MB/s": length / seconds / 1e6}


def replay(way: str, texts: list[str], count: int) -> dict[str, Any]:
    from fastbpe import Trainer

    teacher, trainer = Trainer(texts, progress=False), Trainer(texts, progress=False)
    teacher.train(256 + count)
    lists = [teacher.merges] if way == "batch" else [[merge] for merge in teacher.merges]
    return {"s": clock(lambda: [trainer.apply_merges(merges) for merges in lists])[1]}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument(
        "texts", nargs="*", help="files or globs; by default, Python sources and translations"
    )
    parser.add_argument("--job", nargs="+", default=["speed"], choices=["speed", "methods", "replay"])
    parser.add_argument("--without", nargs="+", default=[], help="trainers or methods to leave out")
    parser.add_argument("--megabytes", type=float, default=100)
    parser.add_argument("--vocab-size", type=int, default=32768)
    parser.add_argument("--merges", type=int, default=2500, help="to replay")
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--timeout", type=float, default=600, help="seconds for one sample")
    options = parser.parse_args()
    texts = isolated(options.timeout, corpus, options.texts, options.megabytes)
    if not texts:
        raise SystemExit("there is no text")
    print(f"{sum(len(text.encode()) for text in texts) / 1e6:.1f} MB in {len(texts)} documents")
    jobs = {
        "speed": (speed, list(filter(installed, ["fastbpe", "gigatoken", "rustbpe", "tokenizers"]))),
        "methods": (methods, METHODS),
        "replay": (replay, ["batch", "one-by-one"]),
    }
    for job in options.job:
        function, names = jobs[job]
        size = options.merges if job == "replay" else options.vocab_size
        found: dict[str, list[Any]] = {name: [] for name in names if name not in options.without}
        for _ in range(options.runs):
            for name, results in found.items():
                results += filter(None, [isolated(options.timeout, function, name, texts, size)])
        show(job, found)


def show(job: str, found: dict[str, list[Any]]) -> None:
    """Times are also given as a multiple of the first row's."""
    first = next(filter(None, found.values()), [])
    for name, results in found.items():
        if not results:
            print(f"{job:8} {name:11} failed")
            continue
        keys = [key for key in results[0] if key != "tokens"]
        medians = {key: round(statistics.median(result[key] for result in results), 3) for key in keys}
        ratio = medians["s"] / statistics.median(result["s"] for result in first)
        differs = "!" * (results[0].get("tokens") != first[0].get("tokens"))
        print(f"{job:8} {name + differs:11} {ratio:7.2f}x  {json.dumps(medians)}", flush=True)


if __name__ == "__main__":
    main()
