# The encoder's stages in order. Each .pyx here includes this file and a probe, and is compiled with flags of its own.

from cpython.pycapsule cimport PyCapsule_New
from libc.stdint cimport uint8_t, uint16_t, uint32_t, uint64_t
from libc.string cimport memcmp, memcpy, memset

from fastbpe._kernels.atomics cimport *  # no-cython-lint
from fastbpe._kernels.layout cimport *  # no-cython-lint
from fastbpe._kernels.sanitizer cimport begin_racy_reads, end_racy_reads
from fastbpe._kernels.simd cimport *  # no-cython-lint

include "masks.pxi"
include "transcode.pxi"
include "classify.pxi"
include "superbpe.pxi"
include "split.pxi"
include "space_runs.pxi"
include "junctions.pxi"
include "cache.pxi"
include "cache_store.pxi"
include "pairs.pxi"
include "merge_long.pxi"
include "merge.pxi"
include "batch.pxi"
include "unescape.pxi"

prepare_transcode()
prepare_keys()
prepare_probe()
prepare_unescape()

cdef Kernel kernel
kernel.transcode = transcode
kernel.is_utf8 = is_utf8
kernel.find_pair = find_pair
kernel.split = split
kernel.mend_space_runs = mend_space_runs
kernel.cut = cut
kernel.note_junctions = note_junctions
kernel.encode_batch = encode_batch
kernel.merge = merge
kernel.rehash = rehash
kernel.unescape = unescape
functions = PyCapsule_New(&kernel, "fastbpe.Kernel", NULL)
