"""Token shards on disk.

layouts describes each format and writer writes it. manifest lists a folder's shards and checks them.
finding tells shards from other files, reader gives their documents to Corpus, and summary measures them.
"""
