"""Case strings as calls in this process."""

from functools import partial

import numpy as np

from benchmarks.cases import Case, arrays_in
from benchmarks.fingerprint import Fingerprint
from benchmarks.libraries import numpy, onepass


def bound(text):
    """Return onepass's call for a case, not yet made."""
    case = Case.parse(text)
    return partial(onepass.spell(case), *case.values())


def bound_numpy(text):
    case = Case.parse(text)
    return partial(numpy.same_call().spell(case), *case.values())


def check(result, text):
    """Stop unless this is NumPy's result for the case, bit for bit."""
    ours, theirs = (Fingerprint.of(list(map(np.asarray, arrays_in(each)))) for each in (result, bound_numpy(text)()))
    if not ours.equals(theirs):
        raise AssertionError(f"the result of {text} differs from NumPy's")


def checked(text):
    call = bound(text)
    check(call(), text)
    return call
