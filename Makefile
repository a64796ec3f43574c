PYTHON ?= python3
VENV := .venv
# Runs a command with the virtual environment and a suitable Java first on its path.
RUN := PATH="$(CURDIR)/$(VENV)/bin:$$PATH" scripts/with-java

# One Spark session keeps little more than a core busy, so the tests run in several processes.
# The hash seed fixes the order of sets, from which some tests draw their random data.
PYTEST := env PYTHONHASHSEED=0 scripts/with-redis pytest --numprocesses logical --maxprocesses 4 --dist worksteal

.PHONY: install other-installs demo test test-slow test-deployment test-data test-references test-spark35 test-deep test-connect test-yarn test-cluster dist lint bench bench-quick

install: $(VENV)/installed

$(VENV)/installed: pyproject.toml constraints.txt
	@scripts/with-java true
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("Python 3.11 or later is needed: make PYTHON=python3.12 ...")'
	$(PYTHON) -m venv $(VENV)
	$(VENV)/bin/pip install --quiet --constraint constraints.txt --editable '.[dev,connect]'
	@touch $@

demo: install
	@$(RUN) python data/make_demo.py
	@$(RUN) recsys-spark run conf/demo.yaml
	@$(RUN) recsys-spark show conf/demo.yaml synthetic-0001

test: install
	@$(RUN) $(PYTEST) -m 'not (slow or deployment or cluster or public_data or references or deep or connect)'

test-slow: install
	@$(RUN) $(PYTEST) -m 'slow and not (deep or deployment)'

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

# PyPI's PyTorch would bring several GB of CUDA.
DEEP := .venv-deep

$(DEEP)/installed: pyproject.toml constraints.txt
	scripts/conda-create "$(CURDIR)/$(DEEP)" python=3.11 pip pytorch-cpu
	$(DEEP)/bin/pip install --quiet --constraint constraints.txt --editable '.[dev]'
	@touch $@

test-deep: $(DEEP)/installed
	@PATH="$(CURDIR)/$(DEEP)/bin:$$PATH" scripts/with-java $(PYTEST) -m 'deep and not deployment'

test-deployment: install $(DEEP)/installed .venv-client/installed
	@$(RUN) scripts/with-redis pytest -m 'deployment and not deep'
	@PATH="$(CURDIR)/$(DEEP)/bin:$$PATH" scripts/with-java pytest -m 'deployment and deep'

# A client as on a managed platform: without a JVM, py4j or this package. It also runs the tasks.
CLIENT := .venv-client

$(CLIENT)/installed: deploy/requirements.txt constraints.txt
	$(PYTHON) -m venv $(CLIENT)
	$(CLIENT)/bin/pip install --quiet --constraint constraints.txt --requirement $< pyspark-client redis
	@touch $@

test-connect: install $(CLIENT)/installed
	@$(RUN) scripts/with-redis pytest -m 'connect and not deployment'

# What the tests on real systems need. Hadoop's version is that of pyspark's own client jars.
CLUSTER := .cluster
HADOOP := 3.5.0

$(CLUSTER)/hadoop:
	scripts/with-java scripts/fetch-jars $@ org.apache.hadoop:hadoop-client-minicluster:$(HADOOP) \
	    $(foreach jar,bcprov bcpkix bcutil,org.bouncycastle:$(jar)-jdk18on:1.82)

$(CLUSTER)/s3a:
	scripts/with-java scripts/fetch-jars $@ org.apache.hadoop:hadoop-aws:$(HADOOP) \
	    software.amazon.awssdk:bundle:2.35.4 org.apache.spark:spark-hadoop-cloud_2.13:4.3.0 \
	    software.amazon.s3.analyticsaccelerator:analyticsaccelerator-s3:1.3.1

$(CLUSTER)/programs/bin/weed:
	scripts/conda-create "$(CURDIR)/$(CLUSTER)/programs" seaweedfs=4.18 etcd kubernetes-server=1.34 kubernetes-client

$(CLUSTER)/airflow/bin/airflow:
	$(PYTHON) -m venv $(CLUSTER)/airflow && $(CLUSTER)/airflow/bin/pip install --quiet apache-airflow==3.3.2

$(CLUSTER)/mlflow/bin/mlflow:
	$(PYTHON) -m venv $(CLUSTER)/mlflow && $(CLUSTER)/mlflow/bin/pip install --quiet mlflow==3.19.0

other-installs: $(CLIENT)/installed $(OLD)/installed $(DEEP)/installed $(CLUSTER)/hadoop

test-yarn: install $(CLUSTER)/hadoop
	@$(RUN) pytest -m yarn_smoke

# Delta and Iceberg need a JVM that was started with their jars, so they get processes of their own.
test-cluster: dist $(OLD)/installed $(addprefix $(CLUSTER)/,hadoop s3a programs/bin/weed airflow/bin/airflow mlflow/bin/mlflow)
	@$(RUN) scripts/with-redis pytest -m cluster --ignore tests/cluster/lake
	@$(RUN) scripts/with-redis pytest tests/cluster/lake
	@PATH="$(CURDIR)/$(OLD)/bin:$$PATH" scripts/with-java scripts/with-redis pytest tests/cluster/lake

dist: install
	@$(RUN) scripts/build-dist dist

lint: install
	$(VENV)/bin/ruff check .
	$(VENV)/bin/ruff format --check .
	$(VENV)/bin/mypy
	$(VENV)/bin/lint-imports
	$(VENV)/bin/python scripts/check-structure

SUITE ?= standard

$(VENV)/bench-installed: $(VENV)/installed
	$(VENV)/bin/pip install --quiet --constraint constraints.txt --editable '.[dev,connect,bench]'
	@touch $@

bench: $(VENV)/bench-installed
	@$(RUN) python -m benchmarks $(SUITE)

bench-quick:
	@$(MAKE) --no-print-directory bench SUITE=quick
