# Every target sets up what it needs, in a virtual environment of its own.
PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
# Some tools run others by name.
export PATH := $(abspath $(BIN)):$(PATH)

.PHONY: build demo test lint clean bench compare race sanitize races fuzz huge

# pip would compile everything anew each time, so that is left to `build`.
$(VENV)/.runtime: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet 'setuptools>=70' 'Cython>=3.3'
	FASTBPE_SKIP_BUILD=1 $(BIN)/pip install --quiet --no-build-isolation --editable .
	touch $@

$(VENV)/.tools: $(VENV)/.runtime
	FASTBPE_SKIP_BUILD=1 $(BIN)/pip install --quiet --no-build-isolation --editable '.[test,dev]'
	touch $@

build: $(VENV)/.runtime
	$(BIN)/python setup.py --quiet build_ext --inplace

demo: build
	$(BIN)/python examples/demo.py

test: $(VENV)/.tools build
	$(BIN)/python -m pytest -q -n auto

lint: $(VENV)/.tools build
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/cython-lint $$(find fastbpe -name '*.pyx' -o -name '*.pxd' -o -name '*.pxi')
	$(BIN)/mypy
	$(BIN)/python -m mypy.stubtest --ignore-missing-stub --ignore-disjoint-bases --ignore-positional-only \
		--mypy-config-file scripts/stubtest.ini --allowlist scripts/stubtest_allowlist.txt \
		$$(find fastbpe -name '*.pyx' ! -path '*/_kernels/*' | sed 's/.pyx$$//; s|/|.|g')

# These three build in folders of their own, under build/.
SANITIZED := tests/kernels tests/core tests/safety/test_page_ends.py tests/safety/test_races.py tests/fuzz tests/documents/test_records.py \
	tests/encoding/test_decoding.py tests/packing/test_packer.py tests/prompts/test_encoder.py tests/training/test_methods.py
# Left out: tests of the oracles, the longest sweeps, and forks, which can deadlock the sanitizer's allocator.
UNSANITIZED := reference_equals or every_code_point or every_short_text or fork \
	or forces_a_kernel or ((real_and_tricky or one_call_a_text) and not o200k)
sanitize: $(VENV)/.tools
	$(abspath $(BIN))/python scripts/instrument.py sanitize -m pytest -q -n auto --capture=sys \
		-k 'not ($(UNSANITIZED))' $(SANITIZED)

races: $(VENV)/.tools
	$(abspath $(BIN))/python scripts/instrument.py races -m pytest -q --capture=sys -k 'not fork' \
		tests/core/test_cache.py tests/core/test_threads.py

TARGETS ?= vocabularies models encoder records checkpoints shards
SECONDS ?= 600
fuzz: $(VENV)/.tools
	$(BIN)/pip install --quiet atheris
	for target in $(TARGETS); do \
		$(abspath $(BIN))/python scripts/instrument.py fuzz -m tests.fuzz $$target --seconds $(SECONDS) || exit; \
	done

huge: $(VENV)/.tools build
	$(BIN)/python -m pytest -v -s tests/safety/huge.py
	MALLOC_MMAP_THRESHOLD_=65536 $(BIN)/python -m tests.safety.soak 120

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

# Other CPUs, compilers and Pythons: docs/platforms.md says what each target needs.
.PHONY: test-aarch64 test-avx512 test-old-cpu test-clang test-installs
IN_VENV := PATH="$(abspath $(BIN)):$$PATH"
IDS := build/exact_ids.pickle

$(IDS): scripts/platforms/exact_ids.py tests/support/samples.py tests/support/vocabularies.py | $(VENV)/.tools
	$(BIN)/python -m scripts.platforms.exact_ids record $@

test-aarch64: $(IDS)
	$(IN_VENV) scripts/platforms/aarch64.sh $(ARGS)

test-avx512: build $(IDS)
	$(IN_VENV) scripts/platforms/avx512.sh

# Nehalem has no AVX, and is the oldest CPU that today's NumPy supports.
test-old-cpu: build $(IDS)
	qemu-x86_64 -cpu Nehalem,check=off $(BIN)/python scripts/platforms/exact_ids.py check $(IDS) scalar

test-clang: $(VENV)/.runtime
	CC=clang FASTBPE_STRICT=1 FASTBPE_CFLAGS=-O0 $(BIN)/python setup.py --quiet build --build-base build/clang

test-installs: $(IDS)
	$(IN_VENV) scripts/platforms/installs.sh $(ARGS)

clean:
	rm -rf build dist *.egg-info
	find fastbpe -name '*.so' -delete
