"""Picks the kernel. The CPU is asked first, since even importing a kernel runs its instructions."""

import os
from importlib import import_module

from cpython.pycapsule cimport PyCapsule_GetPointer


cdef extern from *:
    """
    /* setup.py defines BUILT_*. A universal macOS build has the kernels of both CPUs. */
    #define CPU_HAS(feature) (__builtin_cpu_supports(feature) != 0)
    #if defined(BUILT_AVX2) && defined(__x86_64__)
    #include <cpuid.h>
    /* For the features that older compilers cannot ask for by name. */
    static int ecx_has(unsigned leaf, unsigned bit) {
        unsigned a, b, c, d;
        return __get_cpuid_count(leaf, 0, &a, &b, &c, &d) && c & bit;
    }
    #define HAS_BITS (CPU_HAS("bmi") && CPU_HAS("bmi2") && CPU_HAS("popcnt") && ecx_has(0x80000001, bit_LZCNT))
    #define HAS_AVX2 (CPU_HAS("avx2") && CPU_HAS("sse4.2") && HAS_BITS)
    #else
    #define HAS_AVX2 0
    #endif
    #ifdef BUILT_AVX512
    #define HAS_EARLY_AVX512 (HAS_AVX2 && CPU_HAS("avx512f") && CPU_HAS("avx512bw") && CPU_HAS("avx512vl"))
    #define HAS_VAES (CPU_HAS("aes") && ecx_has(7, bit_VAES))
    #define HAS_AVX512 (HAS_EARLY_AVX512 && CPU_HAS("avx512vbmi") && CPU_HAS("avx512vbmi2") && HAS_VAES)
    #else
    #define HAS_EARLY_AVX512 0
    #define HAS_AVX512 0
    #endif
    #if defined(BUILT_NEON) && defined(__linux__)
    #include <sys/auxv.h>
    #define HAS_NEON ((getauxval(AT_HWCAP) & HWCAP_CRC32) != 0)
    #elif defined(BUILT_NEON) && defined(__aarch64__) && defined(__APPLE__)
    #define HAS_NEON 1
    #else
    #define HAS_NEON 0
    #endif
    """
    const bint HAS_AVX2, HAS_EARLY_AVX512, HAS_AVX512, HAS_NEON

cdef const Kernel* kernel = NULL
cdef str name = ""


def supported_kernels():
    """The kernels that this CPU runs, fastest first."""
    cdef dict runs = {"avx512": HAS_AVX512, "avx2": HAS_AVX2, "neon": HAS_NEON, "scalar": True}
    return [key for key in runs if runs[key]]


def use_kernel(str wanted):
    """Makes the engines built from now on use a kernel; the empty name means the fastest."""
    global kernel, name
    supported = supported_kernels()
    if wanted == "avx512" and HAS_EARLY_AVX512 and not HAS_AVX512:
        wanted = "avx2"  # Skylake and Cascade Lake lack VBMI2, but their users may still name this kernel
    if wanted and wanted not in supported:
        raise ValueError(f"FASTBPE_KERNEL is {wanted!r}, but this CPU runs only: {', '.join(supported)}")
    wanted = wanted or supported[0]
    functions = import_module(f"fastbpe._kernels.{wanted}").functions
    kernel = <const Kernel*>PyCapsule_GetPointer(functions, "fastbpe.Kernel")
    name = wanted


def kernel_name():
    active_kernel()
    return name


cdef const Kernel* active_kernel() except NULL:
    if kernel == NULL:
        use_kernel(os.environ.get("FASTBPE_KERNEL", "").strip().lower())
    return kernel
