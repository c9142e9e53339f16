"""Whose fault a failure is, and why, in plain words."""

from __future__ import annotations

import ast
import re
from typing import Literal, NamedTuple

from tiletools.core.compiler.arch_limits import LIMIT_EXCEEDED
from tiletools.core.compiler.refusals import LAUNCH_REFUSED
from tiletools.core.model.failure import Failure, Stage
from tiletools.core.model.finding import PRESUMED
from tiletools.core.model.position import Position
from tiletools.core.model.script import source_line
from tiletools.core.model.syntax import read_tree


class Responsibility(NamedTuple):
    """`why` is empty where the failure's own message says it all."""

    party: Literal["author", "compiler", "unclear"]
    why: str = ""


_TILES = "Tensor cores work on pieces of 16 rows, 8 columns and 32 bytes of depth, and each warp needs whole pieces."
# The first row whose pattern is in the message
_RULES = (
    (
        r"\b[MNK] must be divisible|micro_size_k|k_dim must",
        f"A side of a GEMM's tile has a size that does not fit. {_TILES}",
    ),
    (
        r"warp partition|warp_(row|col)_tiles|m_warp|n_warp|block_row_warps",
        f"The GEMM's tile and the threads do not go together. {_TILES}",
    ),
    (r"shape check failed", "The tiles of a GEMM do not fit: they must be M by K, K by N and M by N."),
    (
        r"dtype configuration|same dtype|[Uu]nsupported (\w+ )?d?type|[Dd]type .*not supported",
        "No instruction takes that combination of dtypes.",
    ),
    (
        r"used outside its defining region",
        "A name that is bound inside a loop or a branch ends with it. Use T.alloc_var.",
    ),
)
_STATES_A_RULE = re.compile(
    r"must (be|have|not)|should be|divisible|multiple of|power of (two|2)"
    r"|requires|only support|not support|[Uu]nsupported"
)
_OF_THE_USERS = re.compile(r"(?i)\b[MNK]\b|tile|block|thread|warp|shape|extent|size|dim|d?type|scope|num_stages")
_OF_THE_COMPILERS = re.compile(r"\w+Node\b|nullptr|\.defined\(\)|Unresolved call|[Ii]nternal")
_OF_LAYOUTS = re.compile(r"Layout infer conflict|no available layout|Inconsistent layouts")
_OF_A_SCHEDULE = re.compile(
    r"cannot depends? on statement|cannot have the same order|pipeline cannot be reordered|scheduled scalar Bind"
    r"|(Stage|Order) of the software pipeline is not defined"
)
_OWN_C = re.compile(r"prelude|import_source|call_extern|call_pure_extern|CUDASourceCodeKernel")
_OWN_BUGS = ("KeyError", "IndexError", "AttributeError", "RecursionError", "UnboundLocalError", "NotImplementedError")


def responsibility_for(failure: Failure) -> Responsibility:
    """The simulator knows. For the rest, the stage and the words of the message decide."""
    if PRESUMED in failure.message:
        return Responsibility("unclear", "The compiled kernel cannot be held against its source.")
    if failure.blame:
        return Responsibility(failure.blame)
    if failure.stage is Stage.SCRIPT:
        return Responsibility("author", "It is an error of plain Python, outside any kernel.")
    if failure.need:
        return Responsibility("author", "The kernel uses a feature that this arch does not have.")
    if failure.name == LIMIT_EXCEEDED:
        return Responsibility(
            "author",
            "The kernel asks for more than this arch has, so a GPU refuses it.",
        )
    if failure.name == LAUNCH_REFUSED:
        return Responsibility(
            "author", "The launch does not fit what the kernel declares, and TileLang converts nothing."
        )
    if failure.stage is Stage.RUN:
        return Responsibility(
            "unclear", "Only a GPU has shown it, and that cannot tell the kernel's faults from the compiler's."
        )
    if failure.type == "signal":
        return Responsibility("compiler", "The compiler has crashed, which no kernel should make it do.")
    if failure.type in ("timeout", "memory"):
        return Responsibility("unclear", "The compiler may be stuck, or the kernel may be too large for it.")
    return _of_an_error(failure)


def _of_an_error(failure: Failure) -> Responsibility:
    text = "\n".join(failure.message.split("\n")[:3])
    if why := next((why for pattern, why in _RULES if re.search(pattern, text)), None):
        return Responsibility("author", why)
    if _OF_A_SCHEDULE.search(failure.message) and _has_own_schedule(failure.position):
        why = "The order and the stages that T.Pipelined is given must fit its body, and put no use before its value."
        return Responsibility("author", why)
    if _OF_LAYOUTS.search(text):
        why = "The kernel's operations need a fragment's elements in different threads, and the compiler moves none."
        return Responsibility("unclear", f"{why} A small change of the kernel most often avoids that.")
    if _STATES_A_RULE.search(text) and _OF_THE_USERS.search(text) and not _OF_THE_COMPILERS.search(text):
        return Responsibility(
            "author", "The message states a rule of TileLang's on tiles, threads or dtypes, and the kernel breaks it."
        )
    if failure.stage is Stage.FRONTEND:
        is_inside = failure.name in _OWN_BUGS and failure.origin
        if is_inside:
            return Responsibility("unclear", "TileLang's language has failed on this line, with no rule that says why.")
        return Responsibility("author", "The kernel's Python fails while TileLang runs it, before any compilation.")
    if failure.stage is not Stage.NVCC and _STATES_A_RULE.search(text) and not _OF_THE_COMPILERS.search(text):
        return Responsibility("unclear", "TileLang says that it does not support what the kernel does here.")
    if failure.stage is Stage.NVCC:
        line = source_line(failure.position)
        quoted = [each.strip() for each in failure.message.split("\n")[1:2] if len(each.strip()) > 3]
        if (
            _OWN_C.search(line)
            or _is_in_a_text_of_c(failure.position)
            or any(each in line for each in quoted if "T." not in line)
        ):
            return Responsibility("author", "The error is in C code that the script supplies or calls.")
        return Responsibility("compiler", "nvcc refuses CUDA that TileLang has generated.")
    return Responsibility(
        "compiler", "One of the compiler's own assumptions does not hold; the message states no rule for kernels."
    )


def _has_own_schedule(position: Position | None) -> bool:
    """Else it is TileLang that has planned the pipeline."""
    calls = (each for each in ast.walk(read_tree(position.file)) if isinstance(each, ast.Call)) if position else ()
    loops = (each for each in calls if ast.unparse(each.func).endswith("Pipelined"))
    return any(keyword.arg in ("order", "stage") for each in loops for keyword in each.keywords)


def _is_in_a_text_of_c(position: Position | None) -> bool:
    """nvcc quotes a line with its macros expanded, so its words need not be the script's."""
    if position is None:
        return False
    texts = (each for each in ast.walk(read_tree(position.file)) if isinstance(each, ast.Constant))
    return any(
        each.lineno <= position.line <= (each.end_lineno or 0) and re.search("[;{]", str(each.value)) for each in texts
    )
