"""The int objects in a list of ids are shared among lists, and their references are counted."""

import gc
import random
import subprocess
import sys

import numpy as np
import pytest

from fastbpe._prompts.packed import to_list

EDGES = [0, 1, 255, 256, 257, 2**15 - 1, 2**15, 2**18 - 1, 2**18, 2**30 - 1, 2**30, 2**32 - 1]


def listed(values):
    return to_list(np.array(values, np.uint32))


def test_every_kept_id_and_those_around_them():
    values = [*range(2**18 + 300), *EDGES]
    random.Random(0).shuffle(values)
    assert listed(values) == values  # makes them
    assert listed(values) == values  # finds them


def test_an_id_that_is_new_twice_in_one_list_is_one_object():
    program = (
        "import numpy\n"
        "from fastbpe._prompts.packed import to_list\n"
        "first, second = to_list(numpy.array([5000, 5000], 'uint32'))\n"
        "assert first is second\n"
    )
    subprocess.run([sys.executable, "-c", program], check=True)


def test_small_ids_are_cpythons_own_objects():
    assert all(ours is theirs for ours, theirs in zip(listed(range(257)), range(257), strict=True))


@pytest.mark.parametrize("value", [257, 2**18 - 1])
def test_an_int_outlives_its_lists_and_no_reference_leaks(value):
    (kept,) = listed([value])
    before = sys.getrefcount(kept)
    many = listed([value] * 1000)
    during = sys.getrefcount(kept)
    del many, kept
    gc.collect()
    (kept,) = listed([value])
    after = sys.getrefcount(kept)
    assert (kept, during, after) == (value, before + 1000, before)


def test_ids_past_the_table_belong_to_their_list():
    ids, fresh = listed([2**18]), [int("262144")]
    assert sys.getrefcount(ids[0]) == sys.getrefcount(fresh[0])


def test_a_list_outlives_the_module_under_a_checking_allocator():
    program = (
        "import gc, sys, numpy\n"
        "from fastbpe._prompts.packed import to_list\n"
        "ids = to_list(numpy.arange(1000, dtype='uint32'))\n"
        "del to_list\n"
        "for name in [name for name in sys.modules if name.startswith('fastbpe')]: del sys.modules[name]\n"
        "gc.collect()\n"
        "print(sum(ids))\n"
    )
    done = subprocess.run([sys.executable, "-X", "dev", "-c", program], capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (0, "499500\n"), done.stderr
