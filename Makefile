PYTHON ?= python3
BIN := .venv/bin

.PHONY: install quickstart demo test lint gpu publish

install: .venv/installed

.venv/installed: setup.cfg
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --editable '.[dev]'
	touch $@

quickstart: install
	$(BIN)/unweave quickstart

demo: install
	$(BIN)/unweave demo

test: install
	$(BIN)/pytest --numprocesses 2

# This uses the Python that is there, and installs nothing.
gpu:
	PYTHONPATH=src $(PYTHON) benchmarks/gpu.py $(ARGS)

publish: install
	$(if $(HUB_USER),,$(error Give your name on the Hub, as in `make publish HUB_USER=name`))
	$(BIN)/unweave push hub_cards/pcd-smollm2-135m $(HUB_USER)/pcd-smollm2-135m --examples
	$(BIN)/unweave push hub_cards/vpd-pythia-14m $(HUB_USER)/vpd-pythia-14m --examples
	$(BIN)/unweave space $(HUB_USER)/unweave $(HUB_USER)/pcd-smollm2-135m $(HUB_USER)/vpd-pythia-14m

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache
