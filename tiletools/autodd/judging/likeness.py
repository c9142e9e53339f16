"""Whether a reproducer has the script's bug, and not just its error: does it fail and work where the script does?"""

from __future__ import annotations

import ast
import functools
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Executor
from dataclasses import dataclass, field, replace
from typing import Any

from tiletools.autodd.judging.bare_kernels import Reuse
from tiletools.autodd.judging.oracle import Judge, Verdict
from tiletools.autodd.judging.running.hooks import unless_refused
from tiletools.autodd.judging.running.script_judge import ScriptJudge
from tiletools.autodd.judging.survey import Survey
from tiletools.autodd.judging.trial import compile_for, deepest
from tiletools.autodd.source.observe import Observation
from tiletools.check import DEFAULT_ARCHS, Depth, compile_as_check, gpu_for, judging_hooks, other_switches
from tiletools.core.model.arch import Arch, known_arch
from tiletools.core.model.failure import Failure, Stage
from tiletools.core.model.kernel import Kernel
from tiletools.core.model.request import Mode, Request
from tiletools.core.model.syntax import parse_python
from tiletools.core.run import run_script
from tiletools.core.workers.runner import Limits, Runner

# Layout inference has caught the real errors and dropped them. Most often a tile's size is the cause, but not always.
_NAMES_NO_CAUSE = "no available layout found"


@dataclass(frozen=True)
class Behaviour:
    """What is known of the script: its failure on each arch, if any, and the pass configs that avoid its own."""

    archs: Mapping[Arch, Failure | None]
    workarounds: Sequence[Mapping[str, Any]] = ()


@dataclass(frozen=True)
class BothOnArch:
    """What the script and its reproducer do on one arch. A failure is None where there is none."""

    arch: str
    original: Failure | None
    reproducer: Failure | None
    ran: bool  # on a GPU
    simulated: bool = False  # if neither, the kernels were only compiled

    @property
    def same(self) -> bool:
        """Whether both are well, or both fail alike. An arch that the script is not for says nothing."""
        return _alike(self.original, self.reproducer) or bool(self.original and self.original.need)

    def as_json(self) -> dict[str, object]:
        """An element of `archs` in the command's `--json`."""
        failures = {"original": self.original, "reproducer": self.reproducer}
        facts = {"arch": self.arch, "same": self.same, "ran": self.ran, "simulated": self.simulated}
        return {**facts, **{key: each and each.as_json() for key, each in failures.items()}}

    def __str__(self) -> str:
        well = "runs well" if self.ran else "is clean in simulation" if self.simulated else "compiles"
        first, second = (f"fails ({each.summary[:80]})" if each else well for each in (self.original, self.reproducer))
        if _alike(self.original, self.reproducer):
            return f"{self.arch}: {'fails' if self.original else well}, as the script does."
        if self.original and self.original.need:
            return f"{self.arch}: the script needs {self.original.need.wanted}; the reproducer {second}."
        return f"{self.arch}: unlike the script, which {first}, the reproducer {second}."


def _alike(first: Failure | None, second: Failure | None) -> bool:
    """A wrong result is one whatever check has found it."""
    if first is None or second is None:
        return first is second
    return first.same_as(second) or (first.type == second.type == "mismatch" and first.blame == second.blame)


def _with_round_sizes(text: str) -> str:
    tree = parse_python(text)
    for node in ast.walk(tree):
        if isinstance(node, ast.Constant) and type(node.value) is int and node.value:
            node.value = 1 << node.value.bit_length() - 1
    return ast.unparse(tree)


@dataclass(frozen=True, eq=False)
class Trait:
    """That the script has its failure, or has none, on one arch with some pass configs."""

    arch: Arch | None
    failure: Failure | None
    depth: Depth | None  # None for just past the place of the failure
    pass_configs: Mapping[str, Any] = field(default_factory=dict)
    round_sizes: bool = False  # with a power of two for each number; only the first text can tell if the script has it
    same_pass: bool = False  # a whole simulation blames the pass that it blames for the script

    def __str__(self) -> str:
        if self.same_pass and self.failure:
            return f"fails through the pass {self.failure.pass_name}" if self.failure.pass_name else "can be launched"
        switches = "many switches at once" if len(self.pass_configs) > 5 else dict(self.pass_configs)
        return f"{'fails' if self.failure else 'works'} {f'with {switches}' if switches else f'on {self.arch}'}"


class Likeness:
    """Compares programs with the script, whose own runs start at once on idle jobs unless `behaviour` gives them.

    With the judge of `real` runs, they run as that judge runs them: simulated, or where a GPU at hand can.
    """

    def __init__(
        self,
        found: Survey,
        limits: Limits,
        workers: Runner,
        pool: Executor,
        real: ScriptJudge | None = None,
        behaviour: Callable[[], Behaviour] | None = None,
        reuse: Reuse | None = None,
    ) -> None:
        self._reuse = reuse
        self._failure = failure = found.goal.failure
        self._real, self._limits, self._workers, self._pool = real, limits, workers, pool
        self._request = replace(real.request if real else found.run.request, movable=False, write_test_report=False)
        self._own = known_arch(failure.arch if failure else None)
        late = real or (failure and failure.stage is Stage.NVCC)
        # Where the script compiles, the reproducer must get as far. That costs more than to get past the failure.
        deep = (late or behaviour or found.depth) and found.depth is not Depth.SOURCE
        self._depth = found.depth
        self._deeper = deepest(Depth.FULL if found.depth is Depth.FULL else Depth.QUICK) if deep else Depth.SOURCE
        self._outcomes: dict[object, Failure | None] = {}
        self._scripts: dict[object, Failure | None] = {}  # its own, by arch and pass configs
        # The reproducer has no other kernel.
        whose = failure.kernel if failure and failure.kernel_index is not None and not real else self._request.kernel
        self._original = replace(self._request, kernel=whose)
        self._switchable = not real and failure is not None and failure.kernel_index is not None
        self._is_frontends = not real and failure is not None and failure.stage is Stage.FRONTEND
        self._behaviour = functools.cache(behaviour or self._start_the_scripts_runs())

    def _start_the_scripts_runs(self) -> Callable[[], Behaviour]:
        """Each switch alone would take long, so they are tried all at once."""
        start = self._pool.submit
        others = {arch: start(self._of_the_script, arch, {}) for arch in DEFAULT_ARCHS if arch != self._own}
        switches = other_switches([]) if self._switchable else {}
        switched = start(self._of_the_script, self._own, switches) if self._switchable else None
        return lambda: Behaviour(
            {arch: others[arch].result() if arch in others else self._failure for arch in DEFAULT_ARCHS},
            [switches] if switched and not switched.result() else [],
        )

    def _of_the_script(self, arch: Arch | None, configs: Mapping[str, Any]) -> Failure | None:
        """nvcc need not confirm the error that it has given once, and the frontend's error takes no compiler."""
        is_nvccs = self._switchable and self._failure and self._failure.stage is Stage.NVCC
        has_shortcut = (is_nvccs or self._is_frontends) and self._depth is None
        if has_shortcut and _alike(self._failure, found := self._failure_of(self._original, arch, configs, None)):
            return found
        self._scripts[arch, repr(configs)] = found = self._failure_of(self._original, arch, configs, self._deeper)
        return found

    @functools.cached_property
    def _traits(self) -> list[Trait]:
        known, failure = self._behaviour(), self._failure
        # A wrong result may be a matter of luck, so on a GPU only what works is held against the reproducer.
        is_steady = not self._real or self._real.is_simulated
        like = {arch: each for arch, each in known.archs.items() if not each or (is_steady and each.same_as(failure))}
        traits = [Trait(arch, each, self._depth) for arch, each in like.items() if arch != self._own]
        traits += [Trait(self._own, None, self._depth, each) for each in known.workarounds]
        if failure and failure.blame:
            traits.append(Trait(self._own, failure, self._depth, same_pass=True))
        if failure and _NAMES_NO_CAUSE in failure.message:
            traits.append(Trait(self._own, None, self._depth, round_sizes=True))
        return traits

    @functools.cached_property
    def _unavoidable(self) -> Trait:
        return Trait(self._own, self._failure, self._depth, other_switches(self._behaviour().workarounds))

    @functools.cached_property
    def _deeper_traits(self) -> dict[Trait, Trait]:
        return {
            each: replace(each, depth=self._deeper) for each in self._traits if not (each.failure or each.round_sizes)
        }

    def lacked_by(self, text: str, args: Sequence[str]) -> list[Trait]:
        """The script's traits that a program does not have."""
        has_rest = self._switchable and self._unavoidable.pass_configs
        traits = [*self._traits, self._unavoidable] if has_rest else self._traits
        deepened = self._deeper_traits

        def lacking(trait: Trait) -> Trait | None:
            deeper = deepened.get(trait, trait)
            return None if self.has(text, args, deeper) else deeper if self.has(text, args, trait) else trait

        def is_the_scripts(trait: Trait) -> bool:
            """What it does with switches was only presumed."""
            if not (self._switchable and trait.pass_configs):
                return True
            seen = self._scripts.get((trait.arch, repr(trait.pass_configs)))
            return bool(seen and _alike(trait.failure, seen)) or _alike(
                trait.failure, self._failure_of(self._original, trait.arch, trait.pass_configs, trait.depth)
            )

        return [each for each in self._pool.map(lacking, traits) if each and is_the_scripts(each)]

    def has(self, text: str, args: Sequence[str], trait: Trait) -> bool:
        """Whether a program has one trait."""
        text = _with_round_sizes(text) if trait.round_sizes else text
        with unless_refused():
            if trait.same_pass and trait.failure and self._real:
                request = self._request_for(text, args)
                request = replace(request, arch=trait.arch, simulating=replace(request.simulating, is_hasty=False))
                found = self._real.failure_of(request)
                return bool(
                    found and found.same_as(trait.failure) and trait.failure.pass_name in (None, found.pass_name)
                )
            return _alike(trait.failure, self._outcome(text, args, trait.arch, trait.pass_configs, trait.depth))
        return False

    def on_archs(self, text: str, args: Sequence[str]) -> tuple[BothOnArch, ...]:
        """What the script and a program that has its failure do on each arch."""

        def row(arch: Arch, original: Failure | None) -> BothOnArch:
            ours = self._failure if arch == self._own else original and self._outcome(text, args, arch, {}, self._depth)
            ours = ours or self._outcome(text, args, arch, {}, self._deeper)
            is_simulated = bool(self._real and self._real.is_simulated)
            ran = bool(self._real and not is_simulated and gpu_for(arch, self._workers))
            return BothOnArch(arch.name, original, ours, ran, is_simulated)

        archs = self._behaviour().archs
        return tuple(self._pool.map(row, archs, archs.values()))

    def _outcome(
        self, text: str, args: Sequence[str], arch: Arch | None, configs: Mapping[str, Any], depth: Depth | None
    ) -> Failure | None:
        key = (text, tuple(args), arch, repr(configs), depth)
        if key not in self._outcomes:
            self._outcomes[key] = self._failure_of(self._request_for(text, args), arch, configs, depth)
        return self._outcomes[key]

    def _request_for(self, text: str, args: Sequence[str]) -> Request:
        script = replace(self._request.script, text=text, args=tuple(args), test=None)
        return replace(self._request, script=script, calls=(), kernel=None)

    def _failure_of(
        self, request: Request, arch: Arch | None, configs: Mapping[str, Any], depth: Depth | None
    ) -> Failure | None:
        request = replace(request, arch=arch, pass_configs={**request.pass_configs, **configs})
        if self._real and self._real.is_simulated:
            return self._real.failure_of(request)
        if self._real and arch and (gpu := gpu_for(arch, self._workers)):
            return replace(self._real, workers=self._workers.on(gpu)).failure_of(request)
        visit: Callable[[Kernel], None] | None
        visit, refuse_launches = judging_hooks(depth or self._deeper)
        setup = refuse_launches if self._failure and self._failure.stage is Stage.RUN else None
        if depth is None and self._switchable and self._failure:
            visit = functools.partial(compile_for, self._failure, {})
        elif depth is None and self._is_frontends:
            visit = None
        elif request.script is self._original.script and not setup:
            visit = functools.partial(compile_as_check, depth or self._deeper)
        dry = replace(request, mode=Mode.DRY, configs=1)
        place = (self._reuse and self._reuse.workers_for(dry)) or self._workers
        return run_script(dry, visit, setup=setup, limits=self._limits, workers=place).failure


@dataclass(frozen=True, eq=False)
class Stricter:
    """A judge that also asks for some of the script's traits."""

    judge: Judge
    likeness: Likeness
    args: Sequence[str]
    traits: Sequence[Trait]

    def verdict(self, text: str) -> Verdict:
        verdict = self.judge.verdict(text)
        alike = verdict.holds and all(
            self.likeness.has(verdict.program or text, self.args, each) for each in self.traits
        )
        return verdict if alike else Verdict(False)

    def observe(self, text: str) -> Observation:
        return self.judge.observe(text)
