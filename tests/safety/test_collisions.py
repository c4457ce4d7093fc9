import pytest

from tests.support import collisions, vocabularies
from tests.support.engines import PLAIN, build


@pytest.mark.parametrize("size", [15, 32])
def test_words_with_one_hash_keep_their_own_ids(kernel, size):
    words = collisions.aes_words(3000) if (kernel, size) == ("avx512", 15) else collisions.words(size, 3000)
    engine = build(vocabularies.ranks("gpt2"), "gpt2", 1 << 24)
    text = b"".join(words + words[:6] * 500 + words)
    assert engine.encode_list(text, PLAIN) == vocabularies.tiktoken_oracle("gpt2").encode(text.decode())
    if kernel != "scalar":  # they did collide: the cache, which has room for all, forgot the first round
        assert engine.cache_info()[1] > 5900
