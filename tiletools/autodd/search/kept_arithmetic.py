"""The route for a wrong result that has no right answer but the script's own reference."""

from __future__ import annotations

from dataclasses import replace

from tiletools.autodd.judging.running.same_values import SameValues, shrinking
from tiletools.autodd.judging.running.script_judge import ScriptJudge
from tiletools.autodd.rewrites import SCRIPT_STAGES, STAGES
from tiletools.autodd.search.descent import Search
from tiletools.core.model.request import Run


def keep_arithmetic(search: Search, run: Run[object], cause: str) -> str:
    """Go on with a search that has gathered the whole script. The result is the note, which begins with the cause."""
    script = search.judge
    assert isinstance(script, ScriptJudge)
    judge = SameValues.calibrated(script, search.text)
    reason = f"{cause}, so the kernel's arithmetic and the reference are kept"
    if judge is None:
        search.run(SCRIPT_STAGES[:1])
        return f"{reason}; the compared tensors were not seen or do not repeat, so only unused code is gone"
    sizes = {size for launch in run.launches for each in launch.arguments for size in each.shape or ()}
    if search.adopt(before := search.text, replace(judge, resizing=True)):
        search.run([[shrinking(sizes)]])
    resized = SameValues.calibrated(script, search.text) if search.text != before else None
    search.adopt(*((search.text, resized) if resized else (before, judge)))
    search.run(SCRIPT_STAGES)
    search.run(STAGES)
    return f"{reason} as they are; only sizes and the rest of the script have shrunk"
