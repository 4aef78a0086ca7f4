"""Runs a script or a notebook's cell as if it were the body of a fused function."""

from __future__ import annotations
import __future__

import ast
import builtins
import importlib.machinery
import importlib.util
import os
import sys
import types
from collections.abc import Sequence
from typing import Any, NoReturn

from onepass.support import settings
from onepass.support.frames import uncounted

_USAGE = "usage: python -m onepass (script.py | -m module) [arguments ...]"
_LAST_VALUE = "_onepass_last_value"
_FUTURE_FLAGS = __future__.annotations.compiler_flag
_MOST_KEPT = 16

_kept: list[object] = []
"""The latest scripts and cells, fused. They are kept for `report`."""


@uncounted
def run(code: types.CodeType, space: dict[str, Any], name: str) -> None:
    """Run a module's code. A function that is made of such code has its globals for its variables."""
    from onepass.fusion.function import fuse  # It imports NumPy, which has to wait for the script's preamble.

    if _may_start_a_debugger(code):
        exec(code, space)
        return
    function = types.FunctionType(code, space)
    function.__qualname__ = name
    _kept[:] = [*_kept[1 - _MOST_KEPT :], fused := fuse(function)]
    fused()


def _may_start_a_debugger(code: types.CodeType) -> bool:
    """Stepping out of the function that has started one would lead into our hooks."""
    from onepass.fusion.helpers import starts_a_debugger

    inner = [each for each in code.co_consts if isinstance(each, types.CodeType)]
    return starts_a_debugger(code) or any(map(_may_start_a_debugger, inner))


@uncounted
def main(arguments: Sequence[str]) -> None:
    """Set the process up as `python script.py` or `python -m module` does."""
    if [*arguments] in (["-h"], ["--help"]):
        return print(_USAGE)
    is_module = len(arguments) > 1 and arguments[0] == "-m"
    if not is_module and (not arguments or arguments[0].startswith("-")):
        _fail(_USAGE, 2)
    module = sys.modules["__main__"] = types.ModuleType("__main__")
    vars(module).update(__builtins__=builtins, **{"__annotations__": {}} if sys.version_info < (3, 14) else {})
    try:
        source = _read_module(module, arguments[1:]) if is_module else _read_script(module, arguments)
        preamble, rest = _compiled(source, path := str(module.__file__))
        threads = settings.threads_from_environment()
        exec(preamble, vars(module))
        if settings.threads_from_environment() != threads:
            settings.defaults.threads = settings.threads_from_environment()
        run(rest, vars(module), os.path.basename(path))
    except BaseException:  # Python itself reports it, and chooses the exit status.
        _hide_our_frames_at_exit()
        raise


def _fail(message: str, status: int) -> NoReturn:
    print(message, file=sys.stderr)
    sys.exit(status)


def _read_script(module: types.ModuleType, arguments: Sequence[str]) -> bytes:
    path = os.path.join(os.getcwd(), arguments[0])
    try:
        with open(path, "rb") as file:
            source = file.read()
    except OSError as error:
        _fail(f"onepass: can't open file {path!r}: [Errno {error.errno}] {error.strerror}", 2)
    sys.argv[:] = arguments
    if not sys.flags.safe_path:
        sys.path[0] = os.path.dirname(os.path.realpath(path))
    vars(module).update(__file__=path, __loader__=importlib.machinery.SourceFileLoader("__main__", path))
    vars(module).update({"__cached__": None} if sys.version_info < (3, 15) else {})
    return source


def _read_module(module: types.ModuleType, arguments: Sequence[str]) -> str:
    name, sys.argv[:] = arguments[0], ["-m", *arguments[1:]]
    spec: Any = importlib.util.find_spec(name)
    if spec and spec.submodule_search_locations is not None:
        spec = importlib.util.find_spec(name := f"{name}.__main__")
    if not spec:
        _fail(f"onepass: No module named {name}", 1)
    if (source := spec.loader.get_source(name)) is None:
        _fail(f"onepass: No source for the module {name}", 1)
    sys.argv[0] = spec.origin
    vars(module).update(__file__=spec.origin, __loader__=spec.loader, __package__=spec.parent, __spec__=spec)
    vars(module).update({"__cached__": spec.cached} if sys.version_info < (3, 15) else {})
    return str(source)


def _compiled(source: bytes | str, path: str) -> tuple[types.CodeType, types.CodeType]:
    """A script's preamble, and the rest.

    The preamble is its leading imports with what lies between them. It runs before onepass loads NumPy, so that a line
    such as `os.environ["OMP_NUM_THREADS"] = "1"` has its effect.
    """

    def code_of(part: Any, flags: int = 0) -> Any:
        return compile(ast.Module(part, []) if type(part) is list else part, path, "exec", flags, dont_inherit=True)

    statements = code_of(source, ast.PyCF_ONLY_AST).body
    length = next((place for place, each in enumerate(statements) if not _only_sets_up(each)), len(statements))
    while length and not isinstance(statements[length - 1], ast.Import | ast.ImportFrom):
        length -= 1
    preamble, rest = code_of(statements[:length]), statements[length:]
    if length and rest:  # A string that came first would be taken for the docstring.
        rest.insert(0, ast.copy_location(ast.Pass(), rest[0]))
    try:
        return preamble, code_of(rest, preamble.co_flags & _FUTURE_FLAGS)
    except RecursionError:  # Python compiles longer formulas from text than from a tree.
        return code_of([]), code_of(source)


def _only_sets_up(statement: ast.stmt) -> bool:
    """Whether it does no work worth fusing. From Python 3.14 all of a module's annotations need one code object."""
    nodes = [*ast.walk(statement)]
    if any(isinstance(each, ast.AnnAssign) for each in nodes):
        return False
    names = {vars(each).get("attr") or vars(each).get("id") for each in nodes}
    is_passive = not any(isinstance(each, ast.Call | ast.For | ast.While | ast.comprehension) for each in nodes)
    return is_passive or "environ" in names or {"sys", "path"} <= names


def _hide_our_frames_at_exit() -> None:
    show = sys.excepthook

    def hook(kind: type[BaseException], error: BaseException, traceback: types.TracebackType | None) -> None:
        show(kind, error, _without_our_frames(error).__traceback__)

    sys.excepthook = hook


def _without_our_frames(error: BaseException) -> BaseException:
    """Its causes lose them too."""
    chain = [error]
    for each in chain:
        each.__traceback__ = _users_part(each.__traceback__)
        causes = [cause for cause in (each.__cause__, each.__context__) if cause is not None]
        chain += [cause for cause in causes if not any(cause is known for known in chain)]
    return error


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
        source, number = "\n" + shell.transform_cell(cell), shell.displayhook.prompt_count  # The magic is line 1.
        try:
            file = shell.compile.cache(source, number)
            tree = shell.transform_ast(compile(source, file, "exec", ast.PyCF_ONLY_AST, dont_inherit=True))
            if tree.body and isinstance(last := tree.body[-1], ast.Expr):
                keep = ast.Assign([ast.Name(_LAST_VALUE, ast.Store())], last.value)
                tree.body[-1] = ast.fix_missing_locations(ast.copy_location(keep, last))
            run(shell.compile(tree, file, "exec"), shell.user_global_ns, f"cell {number}")
        except BaseException as error:
            _without_our_frames(error)
            raise
        return shell.user_global_ns.pop(_LAST_VALUE, None)

    # From IPython 8.8, this lets a semicolon at the end of the cell hide its value.
    if mark := getattr(sys.modules.get("IPython.core.magic"), "output_can_be_silenced", None):
        mark(run_cell)
    shell.register_magic_function(run_cell, "cell", "fuse")
