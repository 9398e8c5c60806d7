PYTHON ?= python3
BIN := .venv/bin
RUST_SOURCES := Cargo.toml Cargo.lock $(shell find rust -name '*.rs' -o -name Cargo.toml) \
	src/servemark/protos/clustering.proto

.PHONY: setup demo test test-stacks wheel lint bench pins

setup: .venv/.built

demo: setup
	$(BIN)/servemark run protocols --quick
	$(BIN)/servemark run kmeans --quick

test: setup
	scripts/need-browser.sh
	command -v ip >/dev/null || scripts/apt-install.sh iproute2
	cargo test --locked -p servemark-engine
	$(BIN)/pytest

# The real frameworks and models. The first run downloads several gigabytes, and caches them.
test-stacks: setup
	command -v java >/dev/null || scripts/apt-install.sh default-jre-headless
	$(BIN)/pytest tests/real_stacks --timeout 2400

# Builds dist/, then runs the wheel from a clean environment.
wheel: setup
	rm -rf dist
	PATH="$(CURDIR)/$(BIN):$$PATH" maturin build --release --out dist
	$(BIN)/maturin sdist --out dist
	PATH="$$PATH:$(CURDIR)/$(BIN)" scripts/check-package.sh dist/*.whl --concurrency 64 --repeat 1

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	cargo fmt --check
	cargo clippy --locked --all-targets -- -D warnings

# Build or run nothing else meanwhile. Takes about 20 minutes.
bench: setup
	scripts/need-load-tools.sh
	PATH="$(CURDIR)/$(BIN):$$PATH:/usr/sbin" python -m benchmarks

# After changing the dependencies in pyproject.toml.
pins:
	$(BIN)/uv pip compile --quiet --universal --python-version 3.11 --no-header --no-annotate \
		--extra distributed --extra gpu --extra onnx --group dev pyproject.toml --output-file requirements.txt

.venv/.installed: requirements.txt
	@scripts/check-tools.sh $(PYTHON)
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint requirements.txt uv
	$(BIN)/uv pip install --quiet --python $(BIN)/python --compile-bytecode -r requirements.txt
	@touch $@

.venv/.built: .venv/.installed pyproject.toml $(RUST_SOURCES)
	@scripts/check-tools.sh $(PYTHON)
	env -u CONDA_PREFIX VIRTUAL_ENV="$(CURDIR)/.venv" PATH="$(CURDIR)/$(BIN):$$PATH" \
		maturin develop --release --uv
	@# Numba compiles on first use and caches the result; pay for that here, not in the demo.
	$(BIN)/python -c 'import numpy; from servemark.kmeans import KMeans; \
		rows = numpy.random.rand(9999, 2); KMeans(3).fit(rows).predict(rows[:1])'
	@touch $@
