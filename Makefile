PYTHON ?= python3
BIN := .venv/bin

.PHONY: bench test lint oldest reference wheel

bench: .venv/.package
	$(BIN)/python -m gpuaug.bench $(ARGS)

test: .venv/.test
	$(BIN)/python -m pytest -n 2 --dist worksteal $(ARGS)

lint: .venv/.lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

# The first version of each range in gpuaug/interop/versions.py, and some that we must leave alone.
OLDEST := albumentations==2.0.6 timm==0.9.2 ultralytics==8.4.0
OLDEST_TORCH := torchvision==0.26.0 torch==2.11.0
OLDER := 1.3.1 "1.4.10 albucore==0.0.12" 1.4.18
OTHERS ?= .venv/versions
CONTRACTS := tests/interop tests/ultralytics $(addprefix tests/transforms/test_,timm.py translation.py policies.py \
	torchvision_draws.py torchvision_pixels.py)
INSTALL = $(BIN)/python -m pip install --quiet --upgrade --target

oldest: .venv/.test
	$(INSTALL) $(OTHERS)/oldest --no-deps $(OLDEST)
	$(if $(OLDEST_TORCH),$(INSTALL) $(OTHERS)/oldest $(OLDEST_TORCH))
	PYTHONPATH=$(OTHERS)/oldest $(BIN)/python -m pytest --skip-newer-steps $(CONTRACTS) $(ARGS)
	for version in $(OLDER); do \
		folder=$(OTHERS)/$${version%% *}; $(INSTALL) $$folder albumentations==$$version && \
		PYTHONPATH=$$folder $(BIN)/python -m pytest tests/interop/test_versions.py -k one_import || exit; \
	done

reference: .venv/.test
	$(BIN)/python docs/build_reference.py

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
