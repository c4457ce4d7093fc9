"""Token shards: files of ids, in the formats that trainers read.

`shard_formats` describes each format, and `writer` writes it. `manifest` lists and checks a folder's shards.
`finding` tells which files are shards, and `detection` their format. `shard` and `indexed` find ids and
documents in one, through `arrays`. `reader` streams them for a Corpus, `joined` reads them at random for
Rows, and `summary` measures them.
"""
