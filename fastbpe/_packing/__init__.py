"""Packs documents into training batches.

sources reads documents in chunks, tokens turns a chunk into ids, pieces decides where each goes, and
the compiled Filler copies them into the batches of a layout. run drives that from a saved place, and
packer is the public face.
"""
