"""Reads documents from files.

files and formats find the files and give each a Reader (reader, jsonl, text, tables, arrow), which cuts
it into units and reads them as blocks. plan deals the units out, stream shuffles and mixes their blocks,
and corpus is the public face.
"""
