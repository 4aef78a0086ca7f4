"""What the decorator and the tracer, which it imports only on first use, have in common."""

from collections.abc import Callable
from typing import Any

MISS = object()
"""What a replay gives, having changed nothing, if one of its guards fails."""

CompiledReplay = Callable[[tuple[Any, ...], dict[str, Any]], Any]
"""Takes a call's arguments and keywords, and gives its result or `MISS`."""


class FusedBase:
    __wrapped__: Callable[..., Any]
    _exact: bool

    def _helper(self, function: Callable[..., Any]) -> Callable[..., Any]:
        """One of the function's helpers, under `fuse`."""
        raise NotImplementedError
