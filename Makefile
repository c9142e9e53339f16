PYTHON ?= python3
BIN := .venv/bin
# NVIDIA's wheels stand in for a CUDA toolkit where there is none.
EXTRAS := dev,cluster$(shell command -v nvcc >/dev/null || test -x "$${CUDA_HOME:-/usr/local/cuda}/bin/nvcc" || echo ,cuda)

.PHONY: demo test test-all pytest test-gpu test-releases lint

.venv/installed: pyproject.toml
	test -x $(BIN)/python || $(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --editable '.[$(EXTRAS)]'
	$(BIN)/python -m compileall -q tiletools  # pip leaves that out for an editable install, and workers write no bytecode
	touch $@

demo: .venv/installed
	$(BIN)/tiletools report fixtures/runtime/block_sparse_linear.py --arch sm_90a -o build/wrong-result
	$(BIN)/tiletools report fixtures/bugs/window_attention.py -o build/compile-error

lint: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

test: .venv/installed
	$(MAKE) --jobs 2 lint pytest

# With the slow tests too.
test-all: .venv/installed
	SLOW_TESTS=1 $(MAKE) test

pytest: .venv/installed
	$(BIN)/pytest --numprocesses auto --maxprocesses 8 --dist worksteal

# The short suite on each supported release of TileLang. `make test` runs it on the oldest.
test-releases: .venv/installed
	ALL_RELEASES=1 $(BIN)/pytest --numprocesses auto --maxprocesses 4 tests/releases

# The tests that need a GPU and the simulator's calibration, on whatever card is present.
# It takes a PyTorch with CUDA, and compute-sanitizer.
test-gpu: .venv/installed
	$(BIN)/python -c 'from tiletools.core.cuda.present import present_gpu; print((present_gpu() or exit("error: there is no NVIDIA GPU")).name)'
	$(BIN)/python -m pytest -m gpu --numprocesses auto --maxprocesses 4 --dist worksteal
	$(BIN)/python benchmarks/simulate_gpu.py
