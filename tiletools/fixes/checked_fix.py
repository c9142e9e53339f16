"""A change that has been shown to work, and how far."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(frozen=True)
class Price:
    """What the changed kernel takes. The bound is `analyze`'s, for the usual card of the arch."""

    shared_bytes: int
    registers: int
    spill_bytes: int = 0
    bound_seconds: float | None = None

    def __str__(self) -> str:
        bound = f", at least {self.bound_seconds * 1e6:.3g} µs" if self.bound_seconds else ""
        spills = f" with {self.spill_bytes} bytes spilled" if self.spill_bytes else ""
        return f"{self.shared_bytes / 1024:.4g} KiB shared, {self.registers} registers{spills}{bound}"


@dataclass(frozen=True)
class CheckedFix:
    """`patch` is for `patch -p1` in the script's folder, and `diff` is the same as text."""

    title: str
    patch: bytes
    diff: str
    checked: str  # in a sentence
    price: Price | None
    archs: tuple[str, ...]  # those that it compiles for and fits
    checks_passed: bool | None  # the script's own

    @property
    def changed_lines(self) -> int:
        """A line that is rewritten counts once."""
        lines = [each for each in self.diff.split("\n") if not each.startswith(("--- ", "+++ "))]
        return max(sum(each.startswith(sign) for each in lines) for sign in "+-")

    def as_json(self) -> dict[str, object]:
        """One of the `fixes` of `--json`."""
        facts = {"title": self.title, "patch": self.diff, "checked": self.checked, "archs": self.archs}
        return {**facts, "checks_passed": self.checks_passed, "cost": self.price and vars(self.price)}
