"""Token shards: files of ids, in the formats that trainers read.

`shard_formats` describes each format, and `writer` writes it to a `store`, with its `origins` if wanted.
`manifest` lists a folder's shards, and checks them by their `checksums`.
`finding` tells which files are shards, and `detection` their format. `shard` and `indexed` find ids and
documents in one, through `arrays`. `reader` streams them for a Corpus, `joined` reads them at random for
Rows, and `summary` measures them.
"""
