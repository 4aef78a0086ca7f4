# NumPy's and scikit-image's own tests, on fused functions. This is the last scikit-image whose wheel holds them.
TESTED_SCIKIT_IMAGE := build/scikit-image

.PHONY: test-their-suites

$(TESTED_SCIKIT_IMAGE)/installed: tests/their-suites.mk | .venv/installed-demo
	$(BIN)/python -m pip install --quiet --upgrade --no-deps --target $(@D) scikit-image==0.25.2
	touch $@

test-their-suites: $(TESTED_SCIKIT_IMAGE)/installed .venv/installed-test
	ONEPASS_TESTED_SCIKIT_IMAGE="$(CURDIR)/$(TESTED_SCIKIT_IMAGE)" \
		$(BIN)/python -m pytest --numprocesses=auto tests/interop/test_their_suites.py $(ARGS)
