# Every target sets up what it needs, in a virtual environment of its own.
PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

.PHONY: build demo test lint clean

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

clean:
	rm -rf build dist *.egg-info
	find fastbpe -name '*.so' -delete
