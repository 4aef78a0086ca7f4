"""One traced call, from its arguments to its result."""

from __future__ import annotations

from typing import Any

from onepass.arrays.sites import Site
from onepass.fusion.invocation import Invocation
from onepass.fusion.replay.recorder import Recorder
from onepass.fusion.trace.journal import Journal
from onepass.fusion.trace.shadows import with_twins
from onepass.fusion.trace.state import Trace, current
from onepass.fusion.tracer import calls, hooks
from onepass.policy.limits import Limits
from onepass.support.frames import uncounted


@uncounted
def run(call: Invocation, limits: Limits, journal: Journal, recorder: Recorder) -> Any:
    fused, arguments, keywords, tensors = call
    function = fused.__wrapped__
    module = str(getattr(function, "__module__", ""))
    code = getattr(function, "__code__", None)
    site = Site(getattr(code, "co_filename", "<fused>"), getattr(code, "co_firstlineno", 1), module if code else "")
    trace = Trace(fused, hooks, limits, journal, recorder, tensors)
    trace.keeper.arguments.update(map(id, (*arguments, *keywords.values())))
    token = current.set(trace)
    try:
        result = _choose(trace, site, function, arguments, keywords)(*arguments, **keywords)
        trace.finish(result)
    except BaseException as error:
        trace.prevent_replay(None, f"it raises {type(error).__name__}")
        try:
            trace.flush()
        except Exception as earlier:  # The plain function would have stopped at that statement.
            raise earlier from earlier.__cause__
        raise
    finally:
        current.reset(token)
        trace.failure = None  # Its traceback leads back to the trace.
        recorder.close()
        trace.release()
    return result


def _choose(trace: Trace, site: Site, function: Any, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
    if not trace.recorder.is_active:
        return calls.choose(trace, site, function, arguments, keywords)
    twins = tuple(with_twins(arguments)), dict(zip(keywords, with_twins(keywords.values()), strict=True))
    trace.recorder.note_given(function, *twins)
    return calls.choose_with_twins(trace, site, function, (arguments, keywords), twins)
