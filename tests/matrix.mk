# The tests on each Python, with the oldest and the newest NumPy and llvmlite, and with those that Numba asks for.
# One cell: `make matrix PYTHONS=python3.13 VERSIONS=oldest`. GROUP=core leaves out tests/interop and tests/project, and their gigabytes.
PYTHONS ?= python3.11 python3.12 python3.13 python3.14 python3.15
VERSIONS ?= oldest newest numba
GROUP ?= test

.PHONY: matrix

# The oldest supported releases with wheels for each Python. For 3.15 they are the newest.
PINS_oldest := "numpy==2.0.2; python_version < '3.13'" "numpy==2.1.0; python_version == '3.13'" \
	"numpy==2.3.2; python_version == '3.14'" \
	"llvmlite==0.45.0; python_version < '3.14'" "llvmlite==0.46.0; python_version == '3.14'"
PINS_newest :=
PINS_numba := numba

define matrix_cell
	$(1) -m venv --clear $(3)
	$(3)/bin/python -m pip install --quiet "pip>=25.1"
	$(3)/bin/python -m pip install --quiet --editable ".[onednn]" --group $(GROUP) $(PINS_$(2))
	$(3)/bin/python -c "import onepass; onepass.show_config()"
	$(3)/bin/python -m pytest $(if $(filter core,$(GROUP)),--ignore=tests/interop --ignore=tests/project) $(or $(ARGS),--numprocesses=auto)

endef

matrix:
	$(foreach python,$(PYTHONS),$(foreach versions,$(VERSIONS),\
		$(call matrix_cell,$(python),$(versions),.venv-$(notdir $(python))-$(versions))))
