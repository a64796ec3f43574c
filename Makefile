PYTHON ?= python3
VENV := .venv
# Runs a command with the virtual environment and a suitable Java first on its path.
RUN := PATH="$(CURDIR)/$(VENV)/bin:$$PATH" scripts/with-java

# One Spark session keeps little more than a core busy, so the tests run in several processes.
PYTEST := scripts/with-redis pytest --numprocesses logical --maxprocesses 4 --dist worksteal

.PHONY: install demo test test-slow test-deployment test-data test-references test-spark35 dist lint bench bench-quick

install: $(VENV)/installed

$(VENV)/installed: pyproject.toml constraints.txt
	@scripts/with-java true
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("Python 3.11 or later is needed: make PYTHON=python3.12 ...")'
	$(PYTHON) -m venv $(VENV)
	$(VENV)/bin/pip install --quiet --constraint constraints.txt --editable '.[dev]'
	@touch $@

demo: install
	@$(RUN) python data/make_demo.py
	@$(RUN) recsys-spark run conf/demo.yaml
	@$(RUN) recsys-spark show conf/demo.yaml synthetic-0001

test: install
	@$(RUN) $(PYTEST) -m 'not (slow or deployment or public_data or references)'

test-slow: install
	@$(RUN) $(PYTEST) -m slow

test-deployment: install
	@$(RUN) scripts/with-redis pytest -m deployment

test-data: install
	@$(RUN) $(PYTEST) -m public_data

# Without their dependencies: obp pins an older Python, and would bring PyTorch.
REFERENCES := $(VENV)/references

$(REFERENCES): $(VENV)/installed
	$(VENV)/bin/pip install --quiet --no-deps --ignore-requires-python --upgrade --target $@ obp==0.5.7 river==0.22.0

test-references: $(REFERENCES)
	@PYTHONPATH="$(CURDIR)/$(REFERENCES)" $(RUN) pytest -m references

OLD := .venv-spark35

$(OLD)/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv $(OLD)
	sed 's/^pyspark==.*/pyspark==3.5.7/; /^py4j==/d' constraints.txt > $(OLD)/constraints.txt
	$(OLD)/bin/pip install --quiet --constraint $(OLD)/constraints.txt --editable '.[dev]'
	@touch $@

test-spark35: $(OLD)/installed
	@PATH="$(CURDIR)/$(OLD)/bin:$$PATH" scripts/with-java $(PYTEST) -m main_job

dist: install
	@$(RUN) scripts/build-dist dist

lint: install
	$(VENV)/bin/ruff check .
	$(VENV)/bin/ruff format --check .
	$(VENV)/bin/mypy
	$(VENV)/bin/lint-imports

SUITE ?= standard

$(VENV)/bench-installed: $(VENV)/installed
	$(VENV)/bin/pip install --quiet --constraint constraints.txt --editable '.[dev,bench]'
	@touch $@

bench: $(VENV)/bench-installed
	@$(RUN) python -m benchmarks $(SUITE)

bench-quick:
	@$(MAKE) --no-print-directory bench SUITE=quick
