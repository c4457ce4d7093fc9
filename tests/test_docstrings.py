"""The examples in docstrings run, and print what they show.

They may use `fastbpe`, `enc` (gpt2), `PackedDataset`, `DataLoader`, and the files that `folder` makes.
"""

import ast
import doctest
import json
import re
import shutil
from pathlib import Path

import pyarrow as pa
import pytest
from torch.utils.data import DataLoader

import fastbpe
from fastbpe._loading import download, registry
from fastbpe.torch import PackedDataset
from tests.support import vocabularies

PACKAGE = Path(__file__).parents[1] / "fastbpe"


def docstrings():
    """Those with examples. They are found in the source, so that Cython's are too."""
    for path in sorted([*PACKAGE.rglob("*.py"), *PACKAGE.rglob("*.pyx")]):
        source = path.read_text("utf-8")
        for found in re.finditer(r'r?""".*?"""', source, re.DOTALL):
            if ">>> " in found[0]:
                line = source.count("\n", 0, found.start())
                name = f"{path.relative_to(PACKAGE)}:{line + 1}"
                yield doctest.DocTestParser().get_doctest(
                    ast.literal_eval(found[0]), {}, name, str(path), line
                )


class Checker(doctest.OutputChecker):
    def check_output(self, want, got, optionflags):
        """A statement whose output is not shown has only to run."""
        return not want or super().check_output(want, got, optionflags)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """The working directory, which is also a tiktoken cache that holds gpt2 and o200k_base."""
    folder = tmp_path_factory.mktemp("docstrings")
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        patch.setenv("TIKTOKEN_CACHE_DIR", str(folder))
        patch.setattr(registry, "_encodings", {})
        cached = {
            name: download.cache_path(f"{registry.HOST}/{file}") for name, (file, _) in registry.FILES.items()
        }
        gpt2 = json.loads(vocabularies.path("gpt2").read_bytes())["model"]["vocab"]
        Path(cached["gpt2"]).write_text(json.dumps(gpt2))
        shutil.copy(vocabularies.path("o200k_base"), cached["o200k_base"])
        shutil.copy(vocabularies.path("cl100k_base"), "cl100k_base.tiktoken")
        Path("data").mkdir()
        Path("data/a.jsonl.zst").write_bytes(pa.compress(b'{"content": "One"}\n', "zstd", asbytes=True))
        yield folder


@pytest.mark.parametrize("examples", list(docstrings()), ids=lambda examples: examples.name)
def test_examples(examples, folder):
    enc = fastbpe.get_encoding("gpt2")
    examples.globs.update(fastbpe=fastbpe, enc=enc, PackedDataset=PackedDataset, DataLoader=DataLoader)
    report = []
    failed, tried = doctest.DocTestRunner(Checker(), verbose=False).run(examples, out=report.append)
    assert not failed, "".join(report)
    assert tried


def test_the_main_calls_have_examples():
    methods = "encode encode_batch encode_flat count truncate split encode_with_offsets decode save"
    names = "Encoding load get_encoding train Trainer Corpus Packer PromptEncoder filter_by_length"
    calls = [getattr(fastbpe.Encoding, name) for name in methods.split()]
    calls += [getattr(fastbpe, name) for name in names.split()]
    assert [call.__name__ for call in calls if ">>> " not in call.__doc__] == []
