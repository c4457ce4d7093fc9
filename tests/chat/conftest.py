import pytest

import fastbpe
from tests.support.chat_templates import SMOLLM2


@pytest.fixture(scope="session")
def chat():
    return fastbpe.Chat(SMOLLM2)


@pytest.fixture(scope="session")
def tokenizer():
    from transformers import AutoTokenizer

    return AutoTokenizer.from_pretrained(SMOLLM2)
