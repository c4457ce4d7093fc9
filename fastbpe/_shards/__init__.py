"""Token shards: files of ids, in the formats that trainers read.

`shard_formats` describes each format, and `writer` writes it. `manifest` lists and checks a folder's shards.
`finding` recognises shards and their formats, `reader` reads their documents, and `summary` measures them.
"""
