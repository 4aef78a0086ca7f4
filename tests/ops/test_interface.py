"""What editors, `pickle` and bug reports see of the package."""

import doctest
import importlib.metadata
import inspect
import pickle
import re

import numpy as np
import pytest
from judging import assert_same, run_python, running_on
from manual import ROOT

import onepass as op

SOURCES = ROOT / "src"
WITH_EXAMPLES = [
    ".".join(path.relative_to(SOURCES).with_suffix("").parts).removesuffix(".__init__")
    for path in sorted(SOURCES.rglob("*.py"))
    if ">>> " in path.read_text(encoding="utf-8")
]


@pytest.mark.parametrize("name", WITH_EXAMPLES)
def test_docstring_examples(name):
    outcome = doctest.testmod(importlib.import_module(name), extraglobs={"np": np, "op": op})
    assert outcome.attempted and not outcome.failed


@pytest.mark.parametrize("name", op.__all__)
def test_each_name_is_documented_and_pickles(name):
    thing = getattr(op, name)
    assert thing.__doc__
    assert re.search(rf"\b{name}\b", (ROOT / "docs/reference.md").read_text(encoding="utf-8"))
    if callable(thing):
        assert thing.__name__ == name
        assert pickle.loads(pickle.dumps(thing)) is thing
        assert all(each.kind is not each.VAR_POSITIONAL for each in inspect.signature(thing).parameters.values())


@pytest.mark.parametrize("name", [name for name in op.__all__ if hasattr(np, name) and name != "show_config"])
def test_signatures_start_as_numpys_do(name):
    try:
        theirs = list(inspect.signature(getattr(np, name)).parameters.values())
    except ValueError:  # Older releases give none for what is written in C.
        theirs = []
    positional = [each.name for each in theirs if each.kind <= each.POSITIONAL_OR_KEYWORD]
    ours = inspect.signature(getattr(op, name)).parameters
    assert ours and list(ours)[: len(positional)] == positional


def test_nothing_optional_is_imported():
    source = """
        import sys, numpy as np, onepass as op
        print("llvmlite" in sys.modules)
        op.fuse(lambda x: x * 2 + 1)(op.add(np.ones(1 << 20), 1))
        print(*{"torch", "ml_dtypes", "pandas", "xarray", "dask", "threadpoolctl", "joblib"} & set(sys.modules))
    """
    assert run_python(source) == "False"


def test_show_config(capsys):
    with op.using(threads=7):
        op.show_config()
    printed = capsys.readouterr().out
    for fact in (op.__version__, np.__version__, importlib.metadata.version("llvmlite"), "threads=7", "-bit vectors"):
        assert fact in printed
    assert op.__version__ == importlib.metadata.version("onepass")


def test_an_unknown_platform_means_numpy_and_one_warning():
    source = """
        import platform, warnings, numpy as np, onepass as op
        platform.machine = lambda: "vax"
        with warnings.catch_warnings(record=True, action="always") as caught:
            sums = {op.add([1.0], np.ones(1 << 20)).sum() for _ in range(3)}
            op.show_config()
        print(sums == {2 << 20}, len(caught))
    """
    printed = run_python(source)
    assert "cannot run" in printed and printed.endswith("True 1")


def test_lists_and_memory_maps_give_the_same_every_time(tmp_path):
    np.save(tmp_path / "table.npy", np.arange(12.0))
    table = np.load(tmp_path / "table.npy", mmap_mode="r")
    with running_on("jit"):
        for values in ([1, 2], [1.5, 2], [True, False], [[1j], [2]]):
            assert_same(op.add(values, [3, 4]), np.add(values, [3, 4]))
            assert_same(op.add(table[:2], values), np.add(table[:2], values))
    with op.using(backend="jit"):
        for rows in ([1, 2], [1, 2], [1.7], [], [True], np.array([3])):
            assert_same(op.take(table, rows), np.take(table, rows))
        for values in ([None, 1], ["a", "b"], [2**70, 1]):
            assert_same(op.where([1, 0], values, values).astype(str), np.where([1, 0], values, values).astype(str))
        with pytest.raises(OverflowError):
            op.ascontiguousarray([300], np.uint8)


def test_importing_loads_no_operator_and_every_name_is_still_there():
    run_python("""
        import pickle, sys, onepass as op
        assert not [name for name in sys.modules if name.startswith(("onepass.ops", "onepass.graph", "onepass.fusion"))]
        listed = set(dir(op))
        star = {}
        exec("from onepass import *", star)
        assert star.keys() - {"__builtins__"} == set(op.__all__) and not hasattr(op, "no_such_name")
        from onepass import functions
        names = {name for name in vars(functions) if not name.startswith("_")}
        assert {*names, *op.__all__} == op._MODULES.keys() <= listed
        assert all(getattr(op, name) is getattr(functions, name) for name in names)
        assert pickle.loads(pickle.dumps(op.take)) is op.take and "__getattr__" not in vars(op)
    """)


def test_a_name_may_first_be_used_in_a_fused_function_or_at_exit():
    source = """
        import numpy as np, onepass as op
        x = np.ones(1 << 20)
        print(*[op.fuse(lambda x: op.sum((x + 1) * 2))(x) for _ in range(2)])
        class Last:
            def __del__(self, op=op, x=x, print=print):
                print(op.cumsum(x)[0], op.take(x, 0))
        last = Last()
    """
    assert run_python(source).split() == ["4194304.0", "4194304.0", "1.0", "1.0"]
    source = "import numpy as np, onepass as op; print(op.fuse(lambda x: op.add(x + 1, 2))(np.ones(1 << 20))[0])"
    assert run_python(source) == "4.0"
