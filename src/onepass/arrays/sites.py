"""Places in the user's code."""

from __future__ import annotations

import ast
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

    def __str__(self) -> str:
        return f"{self.file}:{self.line}"

    @property
    def is_from_numpy(self) -> bool:
        return self.module.partition(".")[0] == "numpy" and ".tests." not in self.module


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
    return types.FunctionType(code.replace(co_name="<fused>"), space)
