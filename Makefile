PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

C_PACK := toolkit/nodegen_toolkit/c_backend/specs --out generated/nodegen_c_ops
DEVICE_PACK := toolkit/nodegen_toolkit/targets/specs --out generated/nodegen_device_ops

.PHONY: generate demo docs test lint bench test-bundles test-compiler test-devices test-glow test-kernels test-models test-lowest test-opinfo test-rtl test-simulator

generate: $(VENV)/.has-core
	$(BIN)/nodegen generate
	$(BIN)/nodegen generate $(C_PACK)
	$(BIN)/nodegen generate $(DEVICE_PACK)

demo: generate
	$(BIN)/python examples/demo.py

docs: $(VENV)/.has-dev
	$(BIN)/python -m manual
	$(BIN)/zensical build --strict --clean

test: $(VENV)/.has-dev
	$(BIN)/pytest -q -n auto --dist worksteal

lint: $(VENV)/.has-dev
	$(BIN)/ruff check .
	$(BIN)/black --check --quiet --diff .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache
	$(BIN)/nodegen generate --check --strict
	$(BIN)/nodegen generate --check --strict $(C_PACK)
	$(BIN)/nodegen generate --check --strict $(DEVICE_PACK)
	$(BIN)/python -m manual --check
	$(BIN)/zensical build --strict --clean

# The tests again, in an environment of its own, with the oldest dependencies that users may have.
test-lowest:
	$(PYTHON) -m venv $(VENV)-lowest
	$(PYTHON) tests/lowest_versions.py > $(VENV)-lowest/constraints.txt
	$(VENV)-lowest/bin/python -m pip install --quiet -c $(VENV)-lowest/constraints.txt --editable '.[test]'
	$(VENV)-lowest/bin/pytest -q -n auto --dist worksteal

test-glow: $(VENV)/.has-dev
	cd examples/glow && $(abspath $(BIN))/nodegen generate --strict
	cd examples/glow && $(abspath $(BIN))/nodegen test glow_ops --strict --backend c

# The C kernels on each vector width, under sanitizers, with Clang, and on Arm under emulation.
test-kernels: $(VENV)/.has-dev
	$(BIN)/python tests/random_kernels.py 3

# Random graphs as bundles of each form.
test-bundles: $(VENV)/.has-dev
	$(BIN)/python tests/random_bundles.py 10

# Random formulas of instructions, in C and in NumPy, against Python's own loops.
test-simulator: $(VENV)/.has-dev
	$(BIN)/python tests/random_devices.py 100

# Drawn layers and networks on drawn machines, through the derived compiler, against the interpreter.
test-compiler: $(VENV)/.has-dev
	$(BIN)/python tests/random_machines.py 2000 --jobs 0
	$(BIN)/python tests/random_machines.py 100 --networks --jobs 0
	$(BIN)/python tests/random_machines.py 40 --bundles --jobs 0

# The digits network as a bundle, on aarch64 and on a bare Cortex-M, under emulation.
test-devices: $(VENV)/.has-dev
	$(BIN)/python examples/bundle_digits.py

# isa.sv, and the device of examples/rtl, under Verilator. A file's tests share what they build.
test-rtl: $(VENV)/.has-dev
	$(BIN)/pytest -q -n auto --dist loadfile -m rtl tests/rtl

# Every sample of PyTorch's OpInfo database, exported and loaded, against PyTorch itself.
test-opinfo: $(VENV)/.has-models
	$(BIN)/python tests/torch_opinfo.py --jobs 0

# These two download pretrained models, and install PyTorch to export some of them.
test-models: $(VENV)/.has-models
	$(BIN)/pytest -q -m models

bench: $(VENV)/.has-bench
	env -u OPENBLAS_CORETYPE -u OPENBLAS_L2_SIZE $(BIN)/python benchmarks/run.py $(ONLY)

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.has-%: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable '.$(if $(filter core,$*),,[$*])'
	touch $@
