"""Turns a corpus into token shards.

A job (job) is a list of units of text, and settings. Its shards follow from the sequence of documents
alone: each takes whole documents until the next would not fit. There are two ways to those same bytes.

- stream: one process encodes on threads (ordered), and writes each shard as the ids come.
- spread: ranks or Ray tasks (cluster) encode runs of units into parts (parts). Only when all are there can
  anyone know where a shard starts; the shards are then cut from them.

folder keeps the work safe between runs, tokenize is the public face, and arrow serves other pipelines.
"""
