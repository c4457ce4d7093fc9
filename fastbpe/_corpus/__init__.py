"""Corpus: which documents are read, in what order, and by which process.

`listing` finds the files and gives each a Reader. `sharding` cuts them into units and divides those among
ranks and workers, and `ordering` shuffles and mixes their blocks. `corpus` is the public class, and
`internals` is what other packages may use of it.
"""
