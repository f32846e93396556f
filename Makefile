# Each target sets up what it needs in .venv. Choose the interpreter with PYTHON=python3.12.
PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/installed

# Name other files or options for pytest with TESTS="tests/solver/test_lasso.py -x".
TESTS ?=
MARKERS ?= not slow

.PHONY: demo test test-slow lint docs test-install test-lowest test-ecosystem

demo: $(INSTALLED)
	$(BIN)/splinehal demo

# Idle BLAS threads spin, and would take time from the other worker. Without bytecode, each
# process that a test starts would parse every library again.
test: $(INSTALLED)
	OMP_NUM_THREADS=1 OPENBLAS_NUM_THREADS=1 PYTHONDONTWRITEBYTECODE= $(BIN)/pytest -n 2 -m "$(MARKERS)" $(TESTS)

test-slow:
	$(MAKE) test MARKERS=slow

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: $(INSTALLED)
	$(BIN)/sphinx-build --quiet --fail-on-warning --fresh-env docs build/docs

# A wheel, and the last commit by its git URL, each in a clean environment.
test-install: $(INSTALLED)
	TEST_INSTALL=1 $(BIN)/pytest tests/test_installation.py -k clean_install

# The lowest versions that pyproject.toml allows. They have wheels for Python 3.11 and 3.12.
test-lowest: $(INSTALLED)
	$(BIN)/python -m pip install --quiet uv
	$(BIN)/uv venv --quiet --clear --python $(BIN)/python build/lowest
	$(BIN)/uv pip install --quiet --python build/lowest --resolution lowest-direct -e '.[dask]'
	$(BIN)/uv pip install --quiet --python build/lowest openpyxl polars pytest statsmodels
	build/lowest/bin/pytest $(TESTS)

# DoubleML and EconML get an environment of their own, so that their pins hold nothing else back.
# It falls back on the packages of .venv, so only what is missing or pinned is installed.
SITE_PACKAGES := -c 'import sysconfig; print(sysconfig.get_path("purelib"))'
test-ecosystem: $(INSTALLED)
	$(BIN)/python -m venv --clear build/ecosystem
	$(BIN)/python $(SITE_PACKAGES) > "$$(build/ecosystem/bin/python $(SITE_PACKAGES))/base.pth"
	build/ecosystem/bin/python -m pip install --quiet --disable-pip-version-check --no-compile doubleml econml
	PYTHONPATH=src PYTHONDONTWRITEBYTECODE= build/ecosystem/bin/python -m pytest tests/test_ecosystem.py -k "doubleml or econml"

$(INSTALLED): pyproject.toml
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("splinehal needs Python 3.11 or later. Name one, as in: make demo PYTHON=python3.12")'
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --disable-pip-version-check --no-compile -e '.[dask,docs,test]'
	touch $@
