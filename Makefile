PYTHON ?= python3
BIN := .venv/bin

.PHONY: install quickstart demo test lint

install: .venv/installed

# TORCH chooses the build, as in `make test TORCH=torch==2.13.0`.
.venv/installed: setup.cfg
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet $(TORCH) --editable '.[dev]'
	touch $@

quickstart: install
	$(BIN)/unweave quickstart

demo: install
	$(BIN)/unweave demo

test: install
	$(BIN)/pytest --numprocesses 2

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache
