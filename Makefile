# Every target sets up what it needs, in a virtual environment of its own.
PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

.PHONY: build demo test lint clean bench compare race

$(VENV)/.runtime: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet 'setuptools>=70' 'Cython>=3.1'
	$(BIN)/pip install --quiet --no-build-isolation --editable .
	touch $@

$(VENV)/.tools: $(VENV)/.runtime
	$(BIN)/pip install --quiet --no-build-isolation --editable '.[test,dev]'
	touch $@

build: $(VENV)/.runtime
	$(BIN)/python setup.py --quiet build_ext --inplace

demo: build
	$(BIN)/python examples/demo.py

test: $(VENV)/.tools build
	$(BIN)/python -m pytest -q -n auto

lint: $(VENV)/.tools
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/cython-lint $$(find fastbpe -name '*.pyx' -o -name '*.pxd' -o -name '*.pxi')
	$(BIN)/mypy

# asv, on the build in this checkout. ARGS='--bench Stage' picks benchmarks.
bench: $(VENV)/.tools build
	cd asv_bench && $(abspath $(BIN))/asv machine --yes > /dev/null
	cd asv_bench && $(abspath $(BIN))/asv run --python=same --show-stderr $(ARGS)

# Builds two commits, and fails if a benchmark is a fifth slower in the second.
OLD ?= main
NEW ?= HEAD
compare: $(VENV)/.tools
	cd asv_bench && $(abspath $(BIN))/asv machine --yes > /dev/null
	cd asv_bench && $(abspath $(BIN))/asv continuous --factor 1.2 --interleave-rounds $(ARGS) $(OLD) $(NEW)

# The other tokenizers need an environment of their own: the tests' oracle is an older tokenizers.
PEERS ?= .venv-peers
$(PEERS)/.ready: asv_bench/peers.txt pyproject.toml
	$(PYTHON) -m venv $(PEERS)
	$(PEERS)/bin/pip install --quiet --requirement asv_bench/peers.txt
	touch $@

race: $(PEERS)/.ready
	$(PEERS)/bin/pip install --quiet .
	$(PEERS)/bin/python asv_bench/side_by_side.py $(ARGS)

clean:
	rm -rf build dist *.egg-info
	find fastbpe -name '*.so' -delete
