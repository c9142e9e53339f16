"""What to try against a finding that is the author's."""

from __future__ import annotations

from tiletools.core.model.finding import Fault, Finding

# The first row of a finding's kind whose words are in its message
_ADVICE = (
    (Fault.OUT_OF_BOUNDS, "", "clamp or mask the index, or make the buffer larger"),
    (Fault.MISALIGNED, "", "pass a tensor that starts at a multiple of 16 bytes, as `.clone()` gives one"),
    (Fault.RACE, "stands between the two", "add that wait or barrier before the later of the two accesses"),
    (Fault.RACE, "blocks race", "give each block its own elements, or combine their results with T.atomic_add"),
    (Fault.RACE, "warps race", "use an atomic, or first read the element into a variable, in a statement of its own"),
    (Fault.RACE, "", "give each iteration its own element, or use a reduction, an atomic or T.serial"),
    (
        Fault.UNINITIALISED,
        "never written",
        "let the grid and the loops cover the whole output: round up with T.ceildiv",
    ),
    (Fault.UNINITIALISED, "", "set the buffer on every path before it is read, as with T.clear or T.fill"),
    (Fault.DEADLOCK, "", "give the barrier the number of threads that arrive at it, and check each wait's parity"),
    (Fault.ASSERTION, "", "print the values that the assertion sees with `tiletools simulate --show LINE`"),
    (Fault.NOT_FINITE, "", "guard the case that gives those operands, such as an empty row or a sum of 0"),
    (Fault.MISMATCH, "", "hold the kernel against the reference where it is wrong: `tiletools simulate --show LINE`"),
)


def advice_for(finding: Finding) -> str:
    """One sentence."""
    text = next(text for kind, words, text in _ADVICE if kind is finding.kind and words in finding.message)
    return text.replace("LINE", str(finding.position.line)) if finding.position else text
