"""Fuzz targets. Each module has `seeds(folder)`, a list of sound inputs, and `run(data, folder)`.

`run` raises where it finds a fault, and returns whether fastbpe accepted the input, as it must every seed.
`folder` is for its files. `make fuzz` drives the targets with libFuzzer, and test_fuzz.py briefly with a
seeded generator. No input is ever taken for a path or a name, or unpickled.
"""

TARGETS = ("vocabularies", "models", "encoder", "records", "checkpoints", "shards")
