"""Arguments that are easily mistaken, such as containers that iterate over other things than their texts."""

from collections import Counter

import pytest

from tests.support.encodings import small


@pytest.mark.parametrize("method", ["encode_flat", "encode_batch", "encode_ordinary_batch"])
def test_the_names_of_columns_are_not_taken_for_texts(method):
    import pandas

    encode, columns = getattr(small(), method), {"id": [1, 2], "text": ["a", "b"]}
    for texts in (columns, {"id": 1, "text": "a"}, pandas.DataFrame(columns)):
        with pytest.raises(TypeError, match="names of its fields"):
            encode(texts)


def test_the_keys_of_a_counter_are_texts():
    assert small().encode_batch(Counter("aab")) == small().encode_batch(dict.fromkeys("ab")) == [[97], [98]]


def test_allowed_special_is_no_flag():
    with pytest.raises(TypeError, match='allowed_special must be "all" or a set of special tokens, not True'):
        small().encode("a", allowed_special=True)
