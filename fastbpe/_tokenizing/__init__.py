"""Turns a corpus into token shards.

The shards depend only on the sequence of documents and the settings (job.py): each shard takes whole
documents until the next would not fit. Two ways of running a job give the same bytes.

- single_process.py encodes on threads (ordered.py), and writes each shard as its ids arrive.
- distributed.py has ranks or Ray tasks (ray_tasks.py) encode runs of the input into intermediate files
  (parts.py). Shard boundaries are known only when all parts exist; the shards are then copied out of them.

tokenize.py is the public function, and folder.py keeps a job's checkpoints in the output folder.
arrow_encoder.py is separate: the encoder as a step for Ray Data and `datasets`.
"""
