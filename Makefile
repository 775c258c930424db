PYTHON ?= python3
PYTHON_VERSION := $(shell cat .python-version)
BIN := .venv/bin
VENV_PYTHON := $(BIN)/python$(PYTHON_VERSION)
UV := .uv/bin/uv

.PHONY: demo test lint pytest test-end-to-end test-hub test-install install

demo: install
	$(BIN)/v2e demo --output logs/demo

# In parallel, because mypy with an empty cache occupies one core for about a minute.
test: install
	$(MAKE) --jobs 2 lint pytest

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports --no-cache
	$(BIN)/mypy

pytest: install
	$(BIN)/pytest -n 2 --dist worksteal

test-end-to-end: install
	$(BIN)/pytest -n 2 --dist worksteal -m end_to_end

test-hub: install
	V2E_TEST_HUB=1 $(BIN)/pytest -m hub tests/hub

# Installs with pip on Python 3.15, as the README tells users to. setuptools would reuse stale modules in build/.
test-install: install | $(UV)
	rm -rf build
	$(UV) venv --seed --no-project --python 3.15 build/venv
	build/venv/bin/pip install --quiet ".[all]"
	$(BIN)/pytest -m install tests/install

# Bytecode is compiled here because, with PYTHONDONTWRITEBYTECODE set, every process would compile its imports again.
install: $(VENV_PYTHON) .venv/installed
	$(BIN)/python -m compileall -q v2e

.venv/installed: pyproject.toml setup.py .python-version | $(UV) $(VENV_PYTHON)
	$(UV) pip install --python .venv --compile-bytecode --editable ".[dev]"
	touch $@

# --clear replaces a .venv of another Python version. uv downloads the interpreter if none is installed.
$(VENV_PYTHON): | $(UV)
	$(UV) venv --clear --python $(PYTHON_VERSION) .venv

# Runs outside the repository, where pyenv's python3 shim does not read .python-version and fail for lack of 3.14.
$(UV):
	cd .. && $(PYTHON) -m venv "$(CURDIR)/.uv"
	.uv/bin/python -m pip install --quiet "uv>=0.14.1"
