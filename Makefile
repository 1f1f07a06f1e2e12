PYTHON ?= python3
VENV ?= .venv
BIN = $(VENV)/bin

.PHONY: demo test install

demo: install
	$(BIN)/gramnet train --data sample --out runs/demo --overwrite
	$(BIN)/gramnet evaluate runs/demo
	$(BIN)/gramnet predict runs/demo --text "My parcel is late again" --text "I was charged twice"

test: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	@# Idle torch threads would spin, and take the cores from the other workers.
	OMP_WAIT_POLICY=passive $(BIN)/pytest -q --numprocesses=logical --maxprocesses=4 --dist=worksteal

install: $(VENV)/installed

$(VENV)/installed: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet torch==2.13.0
	$(BIN)/pip install --quiet --editable ".[dev]"
	touch $@
