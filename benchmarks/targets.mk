# The benchmarks. Pass options as ARGS, for example: make bench ARGS="--lists A -k take"
BENCH_PYTHON := .venv-bench/bin/python
BENCHMARKS := $(BENCH_PYTHON) -m benchmarks

.PHONY: bench bench-quick bench-avx2 bench-experiments bench-loops bench-npbench bench-programs bench-report peers soak sweep

.venv-bench/installed: pyproject.toml benchmarks/requirements/bench.txt
	$(PYTHON) -m venv .venv-bench
	$(BENCH_PYTHON) -m pip install --quiet --editable ".[onednn]" -r benchmarks/requirements/bench.txt
	touch $@

# The peers, and the packages whose functions lists N and P call.
.venv-bench/%-installed: benchmarks/requirements/%.txt .venv-bench/installed
	$(BENCH_PYTHON) -m pip install --quiet -r $<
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

bench-experiments: .venv-bench/peers-installed
	$(BENCHMARKS) experiment $(or $(ARGS),startup cache fusion functions matmul products labelled wrappers gradients)

bench-loops: .venv-bench/loops-installed
	$(BENCHMARKS) loops $(ARGS)

bench-programs: .venv-bench/programs-installed
	$(BENCHMARKS) programs $(ARGS)

bench-npbench: .venv-bench/installed
	$(BENCHMARKS) npbench "$(or $(NPBENCH),$(error Name a checkout of NPBench: make bench-npbench NPBENCH=folder))" $(ARGS)

bench-report: .venv-bench/installed
	@$(BENCHMARKS) report $(ARGS)

sweep: .venv-bench/installed
	$(BENCHMARKS) sweep $(ARGS)

soak: .venv-bench/installed
	$(BENCHMARKS) experiment $(or $(ARGS),soak idle scaling contention)
