# Long runs of the random tests: `make fuzz CASES=1000000 SEED=7`.
CASES ?= 200000
SEED ?= 1

.PHONY: fuzz

fuzz: .venv/installed-test
	ONEPASS_FUZZ_CASES=$(CASES) ONEPASS_FUZZ_SEED=$(SEED) $(BIN)/python -m pytest --numprocesses=auto \
		tests/ops/test_differential.py tests/fusion/test_fusion_programs.py tests/fusion/test_inner_loops.py \
		tests/fusion/test_lengths.py tests/graph tests/staging tests/native/test_random_loops.py $(ARGS)

.PHONY: test-rewriter

test-rewriter: .venv/installed-test
	ONEPASS_REWRITTEN="numpy scipy pandas" $(BIN)/python -m pytest --numprocesses=auto tests/fusion/test_rewriter.py $(ARGS)
