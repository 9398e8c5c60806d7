PYTHON ?= python3
BIN := .venv/bin
RUST_SOURCES := Cargo.toml Cargo.lock $(shell find rust -name '*.rs' -o -name Cargo.toml) \
	src/servemark/catalog/protocols/proto/clustering.proto

# An export carries the compiled extension, whose panic messages would name this machine's folders.
export RUSTFLAGS += --remap-path-prefix=$(or $(CARGO_HOME),$(HOME)/.cargo)=cargo --remap-path-prefix=$(CURDIR)=.

# Many images set this, and each of the tests' processes would then compile its libraries anew.
unexport PYTHONDONTWRITEBYTECODE

# These hold a figure to its true value, or need idle cores. The others can share the machine.
TIMED := tests/test_truth.py tests/cli/test_tune.py \
	$(patsubst %,tests/measure/test_%.py,capacity contention rounds stream_capacity usage) \
	$(patsubst %,tests/experiment/test_%.py,caching fairness)
REAL := tests/real_stacks --timeout 2400
IN_PAIRS := --numprocesses 2 --dist loadfile
# A stall of the machine makes a test's server untrue to its description, so what failed is run
# once more, alone. A fault in the code fails again.
again = { test $$? = 1 && $(BIN)/pytest --last-failed $1; }

.PHONY: setup demo test test-stacks wheel lint bench truth pins

setup: .venv/.built

demo: setup
	$(BIN)/python -m benchmarks.subjects results/demo
	cd results/demo && ../../$(BIN)/servemark tune churn.joblib --data customers.csv \
		--predict-with predict_proba --target-rate 2000 --core-hour-price 0.04 --budget 80s
	$(BIN)/servemark run protocols --quick
	$(BIN)/servemark run kmeans --quick

test: setup
	scripts/need-browser.sh
	command -v ip >/dev/null || scripts/apt-install.sh iproute2
	cargo test --locked -p servemark-engine -p servemark-tonic
	$(BIN)/pytest $(IN_PAIRS) $(addprefix --ignore=,$(TIMED)) || $(call again)
	$(BIN)/pytest $(TIMED) || $(call again,$(TIMED))

# The real frameworks and models. The first run downloads several gigabytes, and caches them.
test-stacks: setup
	command -v java >/dev/null || scripts/apt-install.sh default-jre-headless
	scripts/need-deploy-tools.sh
	scripts/need-ghz.sh
	scripts/need-llama.sh
	$(BIN)/pytest $(IN_PAIRS) $(REAL) || $(call again,$(REAL))

# Builds dist/ for this machine's OpenSSL, then runs the wheel from a clean environment.
wheel: setup
	rm -rf dist
	PATH="$(CURDIR)/$(BIN):$$PATH" maturin build --release --auditwheel skip --out dist
	$(BIN)/maturin sdist --out dist
	PATH="$$PATH:$(CURDIR)/$(BIN)" scripts/check-package.sh dist/*.whl --concurrency 64 --repeat 1

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	cargo fmt --check
	cargo clippy --locked --all-targets -- -D warnings

# Build or run nothing else meanwhile. Takes about 40 minutes, and downloads several gigabytes once.
bench: setup
	scripts/need-load-tools.sh
	PATH="$(CURDIR)/$(BIN):$$PATH:/usr/sbin" python -m benchmarks
	PATH="$(CURDIR)/$(BIN):$$PATH:/usr/sbin" python -m benchmarks.traffic

# The table in docs/method.md. Takes under a minute.
truth: setup
	PYTHONPATH=tests $(BIN)/python -m support.truth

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
	@scripts/need-openssl.sh
	env -u CONDA_PREFIX VIRTUAL_ENV="$(CURDIR)/.venv" PATH="$(CURDIR)/$(BIN):$$PATH" \
		maturin develop --release --uv
	@# Numba compiles on first use and caches the result; pay for that here, not in the demo.
	$(BIN)/python -c 'import numpy; from servemark.kmeans import KMeans; \
		rows = numpy.random.rand(9999, 2); KMeans(3).fit(rows).predict(rows[:1])'
	@touch $@
