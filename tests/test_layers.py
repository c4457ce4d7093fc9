"""Imports run one way, and `import fastbpe` is light."""

import ast
import graphlib
import re
import shutil
import subprocess
import sys
from pathlib import Path

PACKAGE = Path(__file__).parents[1] / "fastbpe"
# From the bottom. A package may import only from those before it, so no two can import each other.
LAYERS = """
    _kernels _util _unicode _vocabulary _core _regex _formats _encoding _loading _documents _shards _corpus
    _training _prompts _packing _tokenizing _chat _dropin __init__ torch _cli __main__
"""
LEVEL = {package: level for level, package in enumerate(LAYERS.split())}
SOURCES = [path for path in PACKAGE.rglob("*") if path.suffix in (".py", ".pyx", ".pxd", ".pxi")]


def name_of(path):
    return ".".join(path.relative_to(PACKAGE).with_suffix("").parts).removesuffix(".__init__")


MODULES = set(map(name_of, SOURCES))


def imports(path):
    """The modules of ours that a file names, inside functions too."""
    text = path.read_text("utf-8")
    if path.suffix == ".py":
        nodes = list(ast.walk(ast.parse(text)))
        names = [alias.name for node in nodes if isinstance(node, ast.Import) for alias in node.names]
        froms = [node for node in nodes if isinstance(node, ast.ImportFrom)]
        assert not any(node.level for node in froms), f"{path} has a relative import"
        names += [f"{node.module}.{alias.name}" for node in froms for alias in node.names]
    else:
        names = [".".join(found) for found in re.findall(r"from (fastbpe[\w.]*) c?import \(?\s*(\w*)", text)]
    for name in names:
        package, _, name = name.partition(".")
        if package == "fastbpe":
            yield name if name in MODULES else name.rpartition(".")[0] or "__init__"


def graph():
    edges = {module: set() for module in MODULES}
    for path in SOURCES:
        edges[name_of(path)] |= set(imports(path)) - {name_of(path)}
    return edges


def test_imports_run_downward():
    def level(module):
        return LEVEL[module.partition(".")[0]]

    edges = graph()
    assert "_core.feed" in edges["_core.workers"]
    assert "_util.errors" in edges["_vocabulary.model"]
    assert [(user, used) for user in edges for used in edges[user] if level(used) > level(user)] == []


def test_no_module_imports_itself_in_a_circle():
    assert len(list(graphlib.TopologicalSorter(graph()).static_order())) == len(MODULES)


def imports_in_functions(text, suffix):
    """Their line numbers. Cython has no parser to call, so there every indented import counts."""
    if suffix != ".py":
        statement = re.compile(r"\s+(from [\w.]+ import [\w(]|import [\w.]+( as \w+)?\s*(#|$))")
        return [number for number, line in enumerate(text.splitlines(), 1) if statement.match(line)]
    functions = [
        n for n in ast.walk(ast.parse(text)) if isinstance(n, ast.FunctionDef | ast.AsyncFunctionDef)
    ]
    return [n.lineno for f in functions for n in ast.walk(f) if isinstance(n, ast.Import | ast.ImportFrom)]


def test_no_function_has_an_import():
    sample = "import os\ndef f():\n    import re\n    if re:\n        from os import path\n"
    assert imports_in_functions(sample, ".py") == imports_in_functions(sample, ".pyx") == [3, 5]
    found = {path: imports_in_functions(path.read_text("utf-8"), path.suffix) for path in SOURCES}
    assert {path: lines for path, lines in found.items() if lines} == {}


def test_only_torch_is_a_public_module():
    assert {module for module in MODULES if not module.startswith("_")} == {"torch"}


def test_tests_mirror_the_packages_and_share_only_support():
    tests = Path(__file__).parent
    folders = {path.parent.name for path in tests.glob("*/__init__.py")} - {"fuzz", "safety", "support"}
    assert {f"_{name}" for name in folders} == {path.parent.name for path in PACKAGE.glob("*/__init__.py")}
    for path in [*tests.rglob("*.py"), *(tests.parent / "asv_bench").rglob("*.py")]:
        own = f"tests.{path.parent.name}"
        for module in re.findall(r"^\s*(?:from|import) (tests\b[\w.]*)", path.read_text("utf-8"), re.M):
            assert module.startswith(("tests.support", own)) and ".test_" not in module, path


def test_importing_is_light_and_encoding_needs_no_oracle():
    script = """
import sys, fastbpe
from fastbpe._vocabulary.patterns import R50K
assert "numpy" not in sys.modules
ranks = {bytes([b]): b for b in range(256)}
enc = fastbpe.Encoding("", pat_str=R50K, mergeable_ranks=ranks, special_tokens={})
enc.encode_flat(["text"])
print(*{"tiktoken", "tokenizers", "torch", "pyarrow", "huggingface_hub", "regex"} & set(sys.modules))
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert (done.stderr, done.stdout.strip()) == ("", "")


def test_a_clone_that_is_not_built_says_so(tmp_path):
    shutil.copytree(PACKAGE, tmp_path / "fastbpe", ignore=shutil.ignore_patterns("*.so", "__pycache__"))
    script = "import fastbpe; fastbpe.Encoding"
    done = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, capture_output=True, text=True)
    assert "is not compiled for this Python" in done.stderr.splitlines()[-1]
