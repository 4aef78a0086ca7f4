"""Runs a script or a notebook's cell as if it were the body of a fused function."""

from __future__ import annotations

import ast
import builtins
import importlib.machinery
import os
import sys
import types
from collections.abc import Sequence
from typing import Any

from onepass.fusion.function import fuse
from onepass.support.frames import uncounted

_USAGE = "usage: python -m onepass script.py [arguments ...]"
_LAST_VALUE = "_onepass_last_value"

_latest: list[object] = []
"""The fused code that ran last, which is kept for `report`."""


@uncounted
def _run(code: types.CodeType, space: dict[str, Any], name: str) -> None:
    """A function that is made of a module's code has its globals for its variables."""
    function = types.FunctionType(code, space)
    function.__qualname__ = name
    _latest[:] = [fused := fuse(function)]
    fused()


@uncounted
def main(arguments: Sequence[str]) -> None:
    """Set the process up as `python script.py` does."""
    if not arguments or arguments[0].startswith("-"):
        print(_USAGE, file=sys.stdout if (wants_help := [*arguments] in (["-h"], ["--help"])) else sys.stderr)
        sys.exit(0 if wants_help else 2)
    path = os.path.abspath(arguments[0])
    try:
        with open(path, "rb") as file:
            source = file.read()
    except OSError as error:
        print(f"onepass: can't open file {path!r}: [Errno {error.errno}] {error.strerror}", file=sys.stderr)
        sys.exit(2)
    sys.argv[:] = arguments
    if not sys.flags.safe_path:
        sys.path[0] = os.path.dirname(os.path.realpath(path))
    module = sys.modules["__main__"] = types.ModuleType("__main__")
    loader = importlib.machinery.SourceFileLoader("__main__", path)
    vars(module).update(__file__=path, __cached__=None, __loader__=loader, __builtins__=builtins)
    try:
        _run(compile(source, path, "exec", dont_inherit=True), vars(module), os.path.basename(path))
    except BaseException:  # Python itself reports it, and chooses the exit status.
        _hide_our_frames()
        raise


def _hide_our_frames() -> None:
    show = sys.excepthook

    def hook(kind: type[BaseException], error: BaseException, traceback: types.TracebackType | None) -> None:
        show(kind, error, error.with_traceback(_users_part(traceback)).__traceback__)

    sys.excepthook = hook


def _users_part(traceback: types.TracebackType | None) -> types.TracebackType | None:
    entries = []
    while traceback:
        space = traceback.tb_frame.f_globals
        if str(space.get("__package__") or space.get("__name__")).partition(".")[0] not in ("onepass", "runpy"):
            entries.append(traceback)
        traceback = traceback.tb_next
    for each in reversed(entries):
        traceback = types.TracebackType(traceback, each.tb_frame, each.tb_lasti, each.tb_lineno)
    return traceback


def add_magic(shell: Any) -> None:
    """Give an IPython shell the cell magic `%%fuse`."""

    @uncounted
    def run_cell(line: str, cell: str) -> Any:
        """Run the cell with its loops and array code fused. As usual, a last expression is the cell's value."""
        if line.strip():
            raise ValueError(f"%%fuse takes no arguments, and was given {line.strip()!r}")
        source = "\n" + shell.transform_cell(cell)  # The magic's own line comes first.
        tree = ast.parse(source, file := shell.compile.cache(source))
        if tree.body and isinstance(last := tree.body[-1], ast.Expr):
            keep = ast.Assign([ast.Name(_LAST_VALUE, ast.Store())], last.value)
            tree.body[-1] = ast.fix_missing_locations(ast.copy_location(keep, last))
        _run(shell.compile(tree, file, "exec"), shell.user_global_ns, "the cell")
        return shell.user_global_ns.pop(_LAST_VALUE, None)

    shell.register_magic_function(run_cell, "cell", "fuse")
