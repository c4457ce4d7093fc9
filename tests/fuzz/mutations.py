"""Changes to an input that keep most of its structure, which changes to single bytes seldom do."""

import json
import re

NUMBERS = [0, 1, -1, 2, 3, 255, 256, 65535, 65536, 2**22, 2**31 - 1, 2**31, 2**32, 2**63 - 1, 2**63, 2**64]
VALUES = [
    *NUMBERS,
    None,
    True,
    False,
    0.5,
    "",
    " ",
    "a",
    "▁",
    "\ud800",
    "\0",
    "<unk>",
    [],
    {},
    [[]],
    [0],
    [""],
]
FRAGMENTS = [
    *(
        b"\\ud83d",
        b"\\ude00",
        b"\\u0000",
        b"\\",
        b'"',
        b"\n",
        b"\r\n",
        b",",
        b"[" * 70,
        b"{",
        b"}",
        b"]",
        b"=",
    ),
    *(
        b"\0",
        b"\xff",
        b"\xc3",
        b"\xed\xa0\x80",
        b"\xef\xbb\xbf",
        "😀".encode(),
        b"\xff" * 9 + b"\x01",
        b"1e9",
    ),
]


def _places(value):
    """Each (container, key) in a JSON value. Of a large container, only the last few."""
    if isinstance(value, (dict, list)):
        for key in list(value if isinstance(value, dict) else range(len(value)))[-16:]:
            yield value, key
            yield from _places(value[key])


def _mutate_json(document, rng):
    places = list(_places(document))
    (owner, key), (other, other_key) = rng.choice(places), rng.choice(places)
    choice = rng.randrange(6)
    if choice == 0:
        del owner[key]
    elif choice == 1:
        owner[key] = json.loads(json.dumps(other[other_key]))
    elif choice == 2 and isinstance(owner, list):
        owner.insert(rng.randrange(len(owner)), owner[key])
    elif choice < 4 and isinstance(owner[key], int):
        owner[key] = not owner[key] if isinstance(owner[key], bool) else owner[key] + rng.choice((-1, 1, 7))
    else:
        owner[key] = rng.choice(VALUES)
    return json.dumps(document).encode()


def mutate(data, rng):
    if rng.random() < 0.7:
        try:
            return _mutate_json(json.loads(data), rng)
        except (ValueError, IndexError, RecursionError):  # not JSON, or nothing in it
            pass
    at = rng.randint(0, len(data) if rng.random() < 0.8 else min(len(data), 64))  # headers come first
    choice, size = rng.randrange(7), rng.choice((1, 2, 4, 8))
    if choice == 0:
        return data[:at] + rng.choice(FRAGMENTS) + data[at:]
    if choice == 1:
        return data[:at] + (rng.choice(NUMBERS) % 256**size).to_bytes(size, "little") + data[at + size :]
    if choice == 2:
        return data[:at] + re.sub(rb"\d+", b"%d" % rng.choice(NUMBERS), data[at:], count=1)
    if choice == 3:
        return data[:at] + data[at + rng.choice((size, size, len(data))) :]
    if choice == 4:
        start = rng.randint(0, len(data))
        return data[:at] + data[start : start + rng.randint(1, 40)] * size + data[at:]
    return data[:at] + rng.randbytes(1) + data[at + 1 :]
