# The tests on other platforms, from a Debian or Ubuntu machine on x86-64. Emulation shows results, never speed.
CONDA ?= micromamba
SUDO ?= $(if $(filter 0,$(shell id -u)),,sudo)

.PHONY: test-arm test-windows

FOREIGN_PYTHON := 3.13
FOREIGN_CREATE := $(CONDA) create --yes --quiet --override-channels --channel conda-forge python=$(FOREIGN_PYTHON)
FOREIGN_INSTALL := $(BIN)/python -m pip install --quiet --no-compile --only-binary=:all: --python-version $(FOREIGN_PYTHON) \
	. --group core

# Compiling Python's sources again and again would take most of an emulator's time.
test-arm test-windows: export PYTHONDONTWRITEBYTECODE :=

ARM := $(CURDIR)/.venv-arm
ARM_CPU ?= neoverse-n1

# The wrapper gives itself as the program's name, so that `sys.executable` is emulated too.
$(ARM)/installed: .venv/installed-core
	rm -rf $(ARM)
	$(FOREIGN_CREATE) --platform linux-aarch64 --prefix $(ARM)
	$(FOREIGN_INSTALL) --target $(ARM)/lib/python$(FOREIGN_PYTHON)/site-packages --upgrade \
		$(foreach glibc,_2_28 _2_27 2014,--platform manylinux$(glibc)_aarch64)
	cd $(ARM) && apt-get download qemu-user-static libc6-arm64-cross && for each in *.deb; do dpkg -x $$each qemu; done
	printf '#!/bin/sh\nexec %s -L %s -0 "$$0" %s "$$@"\n' $(ARM)/qemu/usr/bin/qemu-aarch64-static \
		$(ARM)/qemu/usr/aarch64-linux-gnu $(ARM)/bin/python > $(ARM)/bin/emulated-python
	chmod +x $(ARM)/bin/emulated-python
	touch $@

WINDOWS := $(CURDIR)/.venv-windows

# Wine cannot answer the queries that `platform` makes through `_wmi`.
$(WINDOWS)/installed: .venv/installed-core
	rm -rf $(WINDOWS)
	command -v wine || $(SUDO) apt-get install --yes --quiet --no-install-recommends wine wine64
	$(FOREIGN_CREATE) --platform win-64 --prefix $(WINDOWS)
	rm $(WINDOWS)/DLLs/_wmi.pyd
	$(FOREIGN_INSTALL) colorama --target $(WINDOWS)/Lib/site-packages --upgrade --platform win_amd64
	touch $@

# A sample of each test's cases keeps a run within ten minutes on two cores. `ARGS=tests/graph` runs all of a folder's.
FOREIGN_PYTEST := -m pytest -p no:cacheprovider --numprocesses=$(shell nproc)
NOT_SLOW := not kernels_pass and not numpy_passes and not more_than_2_to_the_32 and not oldest_processors \
	and not every_function_is_rewritten
ARM_TESTS := tests/ops tests/backends tests/graph tests/staging tests/fusion/test_fusion_operations.py tests/native --most-cases=6 -k "$(NOT_SLOW)"
WINDOWS_TESTS := --ignore=tests/interop --ignore=tests/project --most-cases=8 -k "$(NOT_SLOW)"

test-arm: export QEMU_CPU := $(ARM_CPU)
test-arm: export OPENBLAS_NUM_THREADS := 1
test-arm: $(ARM)/installed
	PYTHONPATH=src $(ARM)/bin/emulated-python $(FOREIGN_PYTEST) $(or $(ARGS),$(ARM_TESTS))

test-windows: export WINEPREFIX := $(WINDOWS)/wine
test-windows: export WINEPATH := $(WINDOWS)/Library/bin
test-windows: export WINEDLLOVERRIDES := mscoree,mshtml=;ucrtbase=n,b
test-windows: export WINEDEBUG := -all
test-windows: SHELL := bash -o pipefail
# Python under Wine cannot write straight to a file, hence the pipe.
test-windows: $(WINDOWS)/installed
	PYTHONPATH=src wine $(WINDOWS)/python.exe $(FOREIGN_PYTEST) $(or $(ARGS),$(WINDOWS_TESTS)) 2>&1 | cat; \
		status=$$?; wineserver --kill; exit $$status
