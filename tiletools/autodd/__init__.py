"""AutoDD: shrinks a failing script to a minimal reproducer. See docs/autodd.md."""

from typing import TYPE_CHECKING

from tiletools.core.exports import lazy_exports

if TYPE_CHECKING:
    from tiletools.autodd.judging.by_simulator.on_the_card import can_fail_on_a_gpu as can_fail_on_a_gpu
    from tiletools.autodd.judging.likeness import Behaviour as Behaviour
    from tiletools.autodd.judging.oracle import Verdict as Verdict
    from tiletools.autodd.judging.survey import NothingToReduce
    from tiletools.autodd.reducer import Reducer as Reducer
    from tiletools.autodd.reducer import reduce
    from tiletools.autodd.reduction import Options as Options
    from tiletools.autodd.reduction import Reduction
    from tiletools.autodd.search.lookahead import Lookahead as Lookahead
    from tiletools.autodd.search.lookahead import Question as Question
    from tiletools.autodd.source import dialect as dialect
    from tiletools.autodd.source.edits import merge as merge
    from tiletools.autodd.source.edits import patched as patched
    from tiletools.autodd.source.program import Patch as Patch
    from tiletools.autodd.source.program import Program as Program

__all__ = ["NothingToReduce", "Reduction", "reduce"]

__getattr__ = lazy_exports(
    __name__,
    {
        "reduce": "reducer",
        "Reduction": "reduction",
        "NothingToReduce": "judging.survey",
        "Reducer": "reducer",  # the rest are for `report` and its fixes, and may change
        "Options": "reduction",
        "Behaviour": "judging.likeness",
        "can_fail_on_a_gpu": "judging.by_simulator.on_the_card",
        "Verdict": "judging.oracle",
        **dict.fromkeys(("Lookahead", "Question"), "search.lookahead"),
        **dict.fromkeys(("merge", "patched"), "source.edits"),
        **dict.fromkeys(("Patch", "Program"), "source.program"),
        "dialect": "source.dialect",
    },
)
