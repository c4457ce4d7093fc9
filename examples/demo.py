"""Encodes Python's standard library with GPT-2's vocabulary, and packs it into training batches."""

import sysconfig
import time
from pathlib import Path

import fastbpe


def main() -> None:
    files = sorted(Path(sysconfig.get_path("stdlib")).glob("*.py"))
    texts = [file.read_text("utf-8") for file in files]
    megabytes = sum(len(text.encode()) for text in texts) / 1e6
    enc = fastbpe.load("gpt2")
    print(f"kernel: {fastbpe.kernel()}")
    print(f"'Hello, world!' -> {enc.encode('Hello, world!')}")

    for label in ("first pass", "warm cache"):
        start = time.perf_counter()
        flat = enc.encode_flat(texts, num_threads=1)
        speed = megabytes / (time.perf_counter() - start)
        print(f"{label}: {megabytes:.1f} MB to {len(flat.ids):,} ids at {speed:.0f} MB/s on one core")

    # With shifted labels an EOS is never an input, so a BOS shows the model where a document starts.
    packer = fastbpe.Packer(
        texts, encoding=enc, batch_size=8, seq_len=1024, bos=enc.eos_id, eos=enc.eos_id, mask_documents=True
    )
    shapes = [{key: array.shape for key, array in batch.items()} for batch in packer]
    print(f"{len(shapes)} batches of {shapes[0]}")


if __name__ == "__main__":
    main()
