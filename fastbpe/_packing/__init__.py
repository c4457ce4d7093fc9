"""Packs documents into training batches.

`sources` reads documents in chunks, `chunk_encoder` turns a chunk into ids, `pieces` decides where each id
goes, and the compiled Filler of `batches` copies them into batches. `run` drives one pass from a checkpoint,
`sharded_order` or `global_order` chooses which rows this process gets, and `packer` is the public class.
"""
