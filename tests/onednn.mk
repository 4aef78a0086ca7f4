# Tests that need an environment of their own.
CONDA ?= micromamba
CONDA_ONEDNN := 3.13

.PHONY: test-conda test-mxnet

# Intel's wheel is oneDNN 3.2, which has no select. conda-forge's has, and needs that environment's Python.
.venv-conda/installed: pyproject.toml tests/onednn.mk
	rm -rf .venv-conda
	$(CONDA) create --yes --quiet --prefix "$(CURDIR)/.venv-conda" --override-channels --channel conda-forge \
		python=3.12 pip "onednn=$(CONDA_ONEDNN).*=omp*"
	.venv-conda/bin/python -m pip install --quiet --editable . hypothesis pytest pytest-timeout
	touch $@

test-conda: .venv-conda/installed
	ONEPASS_TESTED_ONEDNN=$(CONDA_ONEDNN) .venv-conda/bin/python -m pytest tests/backends/test_onednn.py $(ARGS)

test-mxnet: .venv/installed-test .venv-mxnet/installed
	$(BIN)/python -m pytest tests/mx/against_mxnet.py $(ARGS)
