"""Places in the user's code."""

from __future__ import annotations

import ast
import atexit
import builtins
import functools
import sys
import types
from collections.abc import Callable
from typing import Any, NamedTuple


class Site(NamedTuple):
    file: str
    line: int
    module: str
    function: str = ""
    """Its qualified name."""

    def __str__(self) -> str:
        return f"{self.file}:{self.line}"

    @property
    def is_from_numpy(self) -> bool:
        return self.module.partition(".")[0] == "numpy" and ".tests." not in self.module


def is_users(site: Site, home: str) -> bool:
    """Whether it lies in the package `home`, or in code that is not installed."""
    package = site.module.partition(".")[0]
    if package == "onepass" or package == home:
        return package != "onepass"
    return not (site.is_from_numpy or "-packages" in site.file or package in sys.stdlib_module_names)


def users_site(site: Site | None, home: str) -> tuple[Site, Site | None]:
    """The user's line that has led to a site, and if that is a library's, the function that the line has called."""
    if site and is_users(site, home):
        return site, None
    frame, callee = sys._getframe(), None
    while frame.f_back:
        frame = frame.f_back
        module = dict.get(frame.f_globals, "__name__")
        if type(module) is not str or not module.startswith("onepass."):
            code = frame.f_code
            found = Site(code.co_filename, frame.f_lineno or 0, module if type(module) is str else "", code.co_qualname)
            if is_users(found, home):
                return found, callee
            callee = found
    return site or Site("<fused>", 1, ""), None


@functools.lru_cache(1024)
def caller(site: Site) -> Callable[..., Any]:
    """A function that calls its first argument from `site`, so that warnings and tracebacks show that line."""
    tree = ast.parse("lambda function, /, *arguments, **keywords: function(*arguments, **keywords)", mode="eval")
    for node in ast.walk(tree):
        vars(node).update(lineno=site.line, end_lineno=site.line, col_offset=-1, end_col_offset=-1)
    code = next(each for each in compile(tree, site.file, "eval").co_consts if isinstance(each, types.CodeType))
    module = sys.modules.get(site.module)
    space: dict[str, Any] = vars(module) if module else {"__name__": site.module}
    space.setdefault("__builtins__", builtins)  # From Python 3.13, an import by C code in this frame needs them.
    return types.FunctionType(code.replace(co_name="<fused>", co_qualname=site.function or "<fused>"), space)


# The callers hold their modules' globals, whose finalisers would otherwise run only once `sys.stdout` is gone.
atexit.register(caller.cache_clear)
