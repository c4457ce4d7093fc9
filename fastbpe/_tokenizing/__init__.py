"""Turns a corpus into token shards.

The shards depend only on the sequence of documents and the settings (job.py): each shard takes whole
documents until the next would not fit. Two ways of running a job give the same bytes (running.py).

- single_process.py encodes on threads (ordered.py), and writes each shard to a disk as its ids arrive.
- distributed.py has threads, ranks or Ray tasks (ray_tasks.py) encode runs of the input into intermediate
  files (parts.py). When all exist they may be shuffled (shuffling.py), and the shards are copied out of them
  (assembly.py). An output behind a URL is written this way.

tokenize.py is the public function. sources.py makes a job's inputs, which are files (inputs.py) or an
iterable (iterables.py), and appending.py finds the new ones among them. folder.py keeps a job's checkpoints.
arrow_encoder.py is separate: the encoder as a step for Ray Data and `datasets`.
"""
