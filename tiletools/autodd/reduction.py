"""What a reduction is asked to do, and what it gives."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

from tiletools.autodd.judging.likeness import Behaviour, BothOnArch
from tiletools.autodd.judging.running.opinion import Opinion
from tiletools.check import Column
from tiletools.core.model.failure import Failure
from tiletools.core.workers.runner import Runner, available_cores


@dataclass(frozen=True)
class Reduction:
    """What AutoDD has so far, or in the end. Tokens are counted by `tokenize`, without comments and layout."""

    failure: Failure | None  # as the script had it; None if it only prints the text that was asked for
    text: str
    output: Path | None
    tokens_before: int
    tokens_after: int
    candidates: int = 0
    seconds: float = 0.0
    rewrite: str = ""  # the one at work
    confirmed: bool = False  # a fresh interpreter has shown the failure with `text`
    simulated: bool = False  # the simulator has found the failure, and has judged the candidates
    notes: tuple[str, ...] = ()  # what falls short, and how a wrong result was judged, in sentences
    archs: tuple[BothOnArch, ...] = ()  # what the script and the result do on each arch, if that was checked
    needs_arguments: bool = False  # it reads a secret from its command line, as the script did


@dataclass(frozen=True)
class Options:
    """How to reduce. See `reduce`."""

    output: Path | None = None
    err_msg: str | None = None
    jobs: int = field(default_factory=available_cores)
    timeout: float = 60.0
    backend: str = "runner"
    check: bool | None = None  # the result must fail and work where the script does; by default for a kernel's failure
    good: Opinion | None = None  # a build that gives the right answer
    sanitize: bool = False
    workers: Runner | None = None  # a cluster, in place of this machine
    output_named: bool = False  # the user chose `output`, so the final result may replace a file that is not ours
    verdict: Column | None = None  # the dry or the simulated one, if it is known: its failure is the one to keep
    simulates: bool = True  # a script that compiles is simulated before a GPU is asked
    behaviour: Callable[[], Behaviour] | None = None  # waits for what else is known of the script
