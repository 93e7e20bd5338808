PYTHON ?= python$(shell cat .python-version)
VENV ?= .venv
EXTRAS ?= dev
BIN := $(VENV)/bin
INSTALLED := $(VENV)/.installed-$(EXTRAS)

.PHONY: install demo test lint check-wheel benchmark constraints

install: $(INSTALLED)

$(INSTALLED): pyproject.toml constraints.txt
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --constraint constraints.txt --editable '.[$(EXTRAS)]'
	touch $@

demo: install
	$(BIN)/python scripts/train.py

# One thread for each of two processes: PyTorch's threads spin while they wait for a busy core.
test: install
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses 2 --dist worksteal

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

check-wheel: install
	bash .ci/check-wheel $(BIN)

benchmark:
	$(MAKE) install EXTRAS=benchmarks
	$(BIN)/python benchmarks/against_peers.py $(ARGS)

# After upgrading packages in the environment. PyTorch pins its own CUDA libraries.
constraints:
	$(BIN)/pip list --format freeze --exclude gepoc --exclude pip --exclude setuptools \
		| grep -viE '^(nvidia|cuda|triton)' > constraints.txt
