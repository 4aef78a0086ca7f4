"""Globals and built-ins are read without a hook, so a recorder is told of them beforehand."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from onepass.fusion.replay.guards import is_shared
from onepass.fusion.replay.recorder import Recorder
from onepass.fusion.trace import flags
from onepass.fusion.trace.state import Trace


def note_globals(
    trace: Trace, recorder: Recorder, space: dict[str, Any], builtins: dict[str, Any], names: Iterable[str]
) -> None:
    for name in names:
        if name in space:
            note = recorder.note_followed_read if is_shared(space[name]) else recorder.note_read
            note(space, name, space[name], False)
            trace.note_place(flags.item, space, name, space[name])
            continue
        recorder.note_absence(space, name, False)
        if name in builtins:
            recorder.note_builtin(builtins, name)
