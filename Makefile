PYTHON ?= python3
BIN := .venv/bin

.PHONY: bench test lint wheel

bench: .venv/.package
	$(BIN)/python -m gpuaug.bench $(ARGS)

test: .venv/.test
	$(BIN)/python -m pytest -n 2 --dist worksteal $(ARGS)

lint: .venv/.lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

wheel: .venv/.lint
	.ci/check-wheel

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/.package: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install -e .
	touch $@

.venv/.test .venv/.lint: .venv/.%: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install -e ".[$*]"
	touch $@
