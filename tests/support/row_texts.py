"""Documents that are each one row, so that batches show which documents were read."""

from tests.support.encodings import small

TEXTS = [f"{i:08}" for i in range(101)]
# With one id a byte, each of TEXTS is one batch.
ONE_EACH = {"encoding": small(), "batch_size": 1, "seq_len": 8, "labels": "unshifted"}


def texts_of(batches):
    return [bytes(row).decode() for batch in batches for row in batch["input_ids"].tolist()]
