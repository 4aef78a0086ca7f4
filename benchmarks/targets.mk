# The benchmarks. Pass options as ARGS, for example: make bench ARGS="--lists A -k take"
BENCH_PYTHON := .venv-bench/bin/python
BENCHMARKS := $(BENCH_PYTHON) -m benchmarks

.PHONY: bench bench-quick bench-avx2 bench-experiments bench-npbench bench-report peers soak sweep

.venv-bench/installed: pyproject.toml benchmarks/requirements/bench.txt
	$(PYTHON) -m venv .venv-bench
	$(BENCH_PYTHON) -m pip install --quiet --editable ".[onednn]" -r benchmarks/requirements/bench.txt
	touch $@

.venv-bench/peers-installed: .venv-bench/installed benchmarks/requirements/peers.txt
	$(BENCH_PYTHON) -m pip install --quiet -r benchmarks/requirements/peers.txt
	touch $@

# MXNet needs NumPy 1.23, and so Python 3.11 at the newest.
.venv-mxnet/installed: benchmarks/requirements/mxnet.txt
	$(PYTHON) -m venv .venv-mxnet
	.venv-mxnet/bin/python -m pip install --quiet -r $<
	touch $@

peers: .venv-bench/peers-installed .venv-mxnet/installed

bench: .venv-bench/installed
	$(BENCHMARKS) bench $(ARGS)

bench-quick: .venv-bench/installed
	$(BENCHMARKS) bench --quick $(ARGS)

bench-avx2: .venv-bench/installed
	$(BENCHMARKS) bench --avx2 --lists A C $(ARGS)

bench-experiments: .venv-bench/installed
	$(BENCHMARKS) experiment $(or $(ARGS),startup cache fusion functions matmul wrappers gradients)

bench-npbench: .venv-bench/installed
	$(BENCHMARKS) npbench "$(or $(NPBENCH),$(error Name a checkout of NPBench: make bench-npbench NPBENCH=folder))" $(ARGS)

bench-report: .venv-bench/installed
	@$(BENCHMARKS) report $(ARGS)

sweep: .venv-bench/installed
	$(BENCHMARKS) sweep $(ARGS)

soak: .venv-bench/installed
	$(BENCHMARKS) experiment $(or $(ARGS),soak idle scaling contention)
