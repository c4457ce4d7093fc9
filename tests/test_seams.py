"""One part's output as another's input."""

import json

import pytest

import fastbpe
from fastbpe._cli import main
from tests.support import samples


@pytest.fixture
def texts(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    texts = [text[:2000] for text in samples.english()[:20]]
    (tmp_path / "texts.jsonl").write_text("".join(json.dumps({"text": text}) + "\n" for text in texts))
    return texts


def packer(source, encoding):
    return fastbpe.Packer(source, encoding=encoding, batch_size=2, seq_len=64, eos="<end>")


@pytest.mark.parametrize(("method", "file"), [("bpe", "v.json"), ("boundless", "v.fastbpe")])
def test_train_then_tokenize_then_pack(texts, method, file):
    train = f"train texts.jsonl --vocab-size 400 --method {method} --special-token <end> -o {file}"
    assert main(train.split()) == 0
    assert main(f"tokenize texts.jsonl -e {file} --eos <end> -o shards".split()) == 0
    encoding = fastbpe.load(file)
    stored, fresh = (
        [batch["labels"].tolist() for batch in packer(source, encoding)]
        for source in (fastbpe.Corpus("shards"), texts)
    )
    assert stored == fresh != []


def test_a_copy_in_another_format_reads_shards_but_resumes_nothing(texts):
    trained = fastbpe.train(texts, 400, special_tokens=["<end>"])
    trained.save("v.json")
    copy = fastbpe.load("v.json")
    fastbpe.tokenize(trained, "texts.jsonl", "shards", eos="<end>")
    fastbpe.tokenize(copy, "shards", "converted", eos="<end>")
    stored, fresh = (
        [batch["labels"].tolist() for batch in packer(source, copy)]
        for source in (fastbpe.Corpus("converted"), texts)
    )
    assert stored == fresh != []
    for attempt in (
        lambda: packer(texts, copy).load_state_dict(packer(texts, trained).state_dict()),
        lambda: fastbpe.tokenize(copy, "texts.jsonl", "shards", eos="<end>"),
    ):
        with pytest.raises(ValueError, match="from the same file or name as before"):
            attempt()
