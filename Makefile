# Every target makes its own environment, and needs only Python 3.11 or later.
PYTHON ?= python3
BIN := .venv/bin
# Most modules are never imported, and the others are compiled when they first are.
INSTALL := -m pip install --quiet --disable-pip-version-check --no-compile
PIP := $(BIN)/python $(INSTALL) --constraint constraints.txt
# One worker more than there are cores, as some tests wait for real time.
IN_PARALLEL := --numprocesses $(shell expr $$(getconf _NPROCESSORS_ONLN) + 1) --maxprocesses 8 --dist worksteal

# The tests start many processes, each of which would otherwise compile the whole package.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test lint snapshots pins clean
.PHONY: test-postgres test-rig test-guest test-systemd test-faults test-wheel test-opentofu test-upgrade fuzz
.PHONY: bench bench-fill

demo: .venv/base
	$(BIN)/moorage demo --data .demo

# Tests that need libvirt, root or the files in ../shared skip, with their reason, where those are missing.
test: .venv/dev .ansible/ready $(if $(wildcard ../shared/peers/requirements.txt),.peers/ready)
	$(BIN)/pytest $(IN_PARALLEL)

# `make test` runs tests/scenarios on both databases. This runs the APIs, pages and commands on PostgreSQL too.
test-postgres: .venv/dev .ansible/ready $(if $(wildcard ../shared/peers/requirements.txt),.peers/ready)
	$(BIN)/pytest --postgres $(IN_PARALLEL) \
		--ignore tests/agent --ignore tests/core --ignore tests/hardware

# Boots an emulated two-node host twice, which takes minutes. docs/contributing.md says what it needs.
test-rig: .venv/dev
	$(BIN)/pytest --capture=no --verbose tests/rig/large_bars.py tests/rig/scenario.py

lint: .venv/dev
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

# Boots Debian guests under emulation, which takes minutes. `GUEST=readme` runs one file. See docs/contributing.md.
test-guest: .venv/dev
	$(BIN)/pytest --capture=no tests/guest/real$(if $(GUEST),/test_$(GUEST).py)

# Installs Moorage in an emulated Debian machine as docs/installing.md says, and runs both units there.
test-systemd: .venv/dev
	$(BIN)/pytest --capture=no --verbose --exitfirst tests/systemd/scenario.py

# Kills, freezes, cuts off and starves real processes while clients book, which takes minutes. See docs/contributing.md.
test-faults: .venv/dev
	FULL_FAULTS=1 $(BIN)/pytest --capture=no --verbose tests/faults

# Applies examples/opentofu to a real service, until its second plan is empty. It needs micromamba.
test-opentofu: .venv/dev .tofu/ready
	$(BIN)/pytest tests/automation/opentofu.py

# Upgrades a running site from release 0.1.0, whose own code it takes from git. See docs/contributing.md.
test-upgrade: .venv/dev .release/ready
	$(BIN)/pytest --verbose --exitfirst $(if $(POSTGRES),--postgres) tests/releases/upgrade.py

# Moorage beside the systems that it replaces. `make bench PARTS=leases` runs a part. See docs/performance.md.
bench: .venv/dev .bench/ready
	MOORAGE_PEERS=.bench $(BIN)/python -m benchmarks $(PARTS)

# Installs Moorage afresh for PYTHON, from a wheel or with FROM=git from the last commit, and runs the demo.
FROM ?= wheel
test-wheel: .venv/dev
	PYTHON=$(PYTHON) PIP_CONSTRAINT=$(CURDIR)/constraints.txt \
		$(BIN)/pytest 'tests/wheel/install.py::test_the_demo_runs_from_an_installation[$(FROM)]'

# Rewrites tests/contract/snapshots and docs/commands.md, and prints any promise that this breaks.
snapshots: .venv/dev
	$(BIN)/python -m tests.contract.snapshot

bench-fill: .venv/base
	$(BIN)/python -m benchmarks.fill

# Runs the fuzzers for some minutes, from a new seed. To repeat a run, give its FUZZ_SEED.
FUZZ_SCALE ?= 20
FUZZ_SEED ?= $(shell date +%s)
fuzz: .venv/dev
	FUZZ_SCALE=$(FUZZ_SCALE) FUZZ_SEED=$(FUZZ_SEED) $(BIN)/pytest --numprocesses auto --timeout 0 -rP \
		--ignore tests/routes/test_walk.py tests/routes tests/parsers

# Rewrites constraints.txt with the newest versions that pyproject.toml allows.
pins:
	uv pip compile --quiet --all-extras --universal --python-version 3.11 --no-header --no-annotate --upgrade \
		--output-file constraints.txt pyproject.toml

clean:
	rm -rf .venv .peers .ansible .tofu .release .bench .demo .rig

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/base: pyproject.toml constraints.txt | $(BIN)/python
	$(PIP) --editable .
	touch $@

# libvirt's Python binding compiles, so it is installed only where libvirt's headers are.
.venv/dev: pyproject.toml constraints.txt | $(BIN)/python
	$(PIP) --editable ".[dev$$(pkg-config --exists libvirt 2>/dev/null && echo ,libvirt)]"
	touch $@ .venv/base

# The stock OpenStack clients and Placement, in an environment of their own.
.peers/ready: ../shared/peers/requirements.txt
	$(PYTHON) -m venv .peers
	.peers/bin/python $(INSTALL) --requirement $<
	touch $@

# The same with Nova, which the tests do not need. It is compiled, as its commands are timed.
.bench/ready: ../shared/peers/requirements.txt
	$(PYTHON) -m venv .bench
	.bench/bin/python -m pip install --quiet --disable-pip-version-check --requirement $< nova==34.0.0
	touch $@

# Only the collection is taken from the `ansible` package, as the rest of it is large and needs a newer Python.
.ansible/ready: tests/automation/requirements.txt
	$(PYTHON) -m venv .ansible
	.ansible/bin/python $(INSTALL) --requirement $<
	.ansible/bin/python -m pip download --quiet --disable-pip-version-check --no-deps --ignore-requires-python \
		--dest .ansible ansible==14.5.0
	.ansible/bin/python -c 'import glob, zipfile; wheel = zipfile.ZipFile(*glob.glob(".ansible/*.whl")); \
		wheel.extractall(".ansible", [name for name in wheel.namelist() if "/openstack/cloud/" in name])'
	rm .ansible/*.whl
	touch $@

.tofu/ready:
	micromamba create --yes --quiet --prefix ./.tofu --channel conda-forge opentofu=1.11.5 terraform-provider-openstack=1.31.0
	touch $@

# Release 0.1.0, with the versions of its own libraries.
.release/ready:
	$(PYTHON) -m venv .release
	git archive --prefix .release/source/ a6fb3f2 | tar -x
	.release/bin/python $(INSTALL) --constraint .release/source/constraints.txt ".release/source[libvirt,postgres]"
	touch $@
