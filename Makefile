PYTHON ?= python$(shell cat .python-version)
BIN := .venv/bin
READY := .venv/ready

.PHONY: install demo test test-slow chaos lint wheel check-wheel bench bench-gpu reproduction

install: $(READY)

$(READY): pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --no-compile --editable '.[dev]'
	touch $@

demo: $(READY)
	$(BIN)/clsweep run demo

test: $(READY)
	$(BIN)/pytest --numprocesses 2 --dist worksteal

test-slow: $(READY)
	$(BIN)/pytest -m slow

chaos: $(READY)
	$(BIN)/pytest -m chaos --capture no

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

wheel: $(READY)
	rm -rf dist
	$(BIN)/python -m build --wheel

# Install the wheel as a user would, far from the checkout, and run the demo from it.
check-wheel: wheel
	set -e; place=$$(mktemp -d); trap 'rm -rf "$$place"' EXIT; \
	$(PYTHON) -m venv "$$place/env"; \
	"$$place/env/bin/pip" install --quiet --no-compile dist/*.whl; \
	cd "$$place"; CLSWEEP_CACHE="$$place/cache" env/bin/clsweep run demo seeds=1; \
	test -n "$$(find sweeps/demo/mlflow-artifacts -name report.html)"

bench: $(READY)
	$(BIN)/python -m benchmarks

bench-gpu: $(READY)
	$(BIN)/pytest -m cuda
	$(BIN)/python -m benchmarks.gpu

reproduction: $(READY)
	$(BIN)/python -m benchmarks.reproduction $(FOLDERS)
