"""Packs documents into training batches.

`sources` reads documents in chunks, `chunk_encoder` turns a chunk into ids, `pieces` decides where each id
goes, and the compiled Filler of `batches` copies them into batches. `run` drives one pass from a checkpoint,
an order chooses which documents this process packs, and `packer` is the public class.
"""
