"""Catches each kernel that a script asks TileLang for, in a worker."""

from __future__ import annotations

import contextlib
import os
import threading
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any, NoReturn

from tiletools.core.capture.autotuner import Tuning, lift_time_limit
from tiletools.core.capture.definitions import FrontendWatcher
from tiletools.core.compatibility import ties
from tiletools.core.compatibility.nodes import PrimFunc
from tiletools.core.compiler.lowering import compiling, identity, lowered_once
from tiletools.core.compiler.refusals import as_raised, refused
from tiletools.core.compiler.targets import environment_arch, plain, plain_target
from tiletools.core.cuda.present import default_arch
from tiletools.core.cuda.toolchain import FLAG_VARIABLES, SEARCH_VARIABLES
from tiletools.core.devices.by_mode import DEVICES
from tiletools.core.devices.interface import Adapter
from tiletools.core.devices.launches import describe_launch
from tiletools.core.errors import Abort, ToolError
from tiletools.core.ir.statements import position_of
from tiletools.core.model.arch import Arch, known_arch
from tiletools.core.model.failure import Failed, Failure, Stage
from tiletools.core.model.kernel import WITH_CONTENTS, Boxed, Definition, Kernel, Launch
from tiletools.core.model.request import Mode, Request, Visited
from tiletools.core.workers.fork_server import send_event

_FLAGS = "tl.device_compile_flags"
_FAILURE = "__tiletools_failure__"  # the attribute of an exception that the script sees


class Session:
    """Takes over TileLang in this process for one run.

    A tool's `setup` may replace `adapter`, which gives the script the object that launches a kernel. It may set
    `on_launch`, which gets each launch first; what that raises is the launch's error, and the kernel's
    failure if the script does not catch it.
    """

    def __init__(
        self, request: Request, visit: Callable[[Kernel], Any] | None, tell: Callable[[object], None] = send_event
    ) -> None:
        self.request, self._visit, self._tell = request, visit, tell
        self.selecting = True  # False while kernels are not to be visited
        self.kernels: list[Kernel] = []
        self.others: list[str] = []
        self.errors: list[BaseException] = []  # of kernels, configs and tests, whether or not the script caught them
        self.aborted: Abort | None = None
        self.adapter: Callable[[Kernel, Any], Adapter] = self._default_adapter
        self.on_launch: Callable[[Kernel, Launch], None] | None = None
        self._known: dict[tuple[object, ...], tuple[Kernel, Failed | None]] = {}
        self._launched: dict[int, set[Launch]] = {}
        self._lock, self._inside = threading.RLock(), threading.local()
        self._variables_at_start = _nvcc_variables()
        self.arch = self._virtual_arch()
        self.device = DEVICES[request.mode](self)
        self.device.install()
        self.definitions = FrontendWatcher()
        self.tuning = Tuning(request.configs, self.record, measure=self.device.executes)
        if request.mode is Mode.SIMULATED:
            lift_time_limit()
        self._intercept()

    def _virtual_arch(self) -> Arch:
        named = environment_arch() or self.request.script.arch
        return self.request.arch or known_arch(named) or default_arch()

    def _intercept(self) -> None:
        self.compile_for_real = ties.compile_and_create_adapter.patch(lambda *args: self._compile(*args))
        self._lower_for_real = ties.lower_with_context.patch(self._lower)
        # In threads, kernels would be numbered by chance; in other processes they would not be seen.
        ties.get_available_cpu_count.patch(lambda: 1)
        ties.par_compile_process.patch(ties.par_compile.resolve())

    def _compile(self, compiled: Any, func: PrimFunc, outputs: Any) -> Any:
        if getattr(self._inside, "visit", False):
            return self.compile_for_real(compiled, func, outputs)
        compiled.pass_configs = configs = {**(compiled.pass_configs or {}), **self.request.pass_configs}
        configs = _effective(configs, compiled.compile_flags, compiled.execution_backend)
        wanted = [] if outputs is None else [outputs] if isinstance(outputs, int) else outputs
        indices = ties.normalize_output_indices(wanted, len(func.params))
        kernel = self._meet(func, compiled.target, configs, outputs=tuple(indices), backend=compiled.execution_backend)
        with self.as_script():
            return self.adapter(kernel, compiled)

    def _lower(self, root: Any, context: Any, **options: Any) -> Any:
        functions = list(root.functions.values()) if hasattr(root, "functions") else [root]
        if getattr(self._inside, "visit", False) or len(functions) != 1:
            return self._lower_for_real(root, context, **options)
        configs = {**ties.PassContext.current().config, **self.request.pass_configs}
        kernel = self._meet(functions[0], context.target, configs, only_lowered=True)
        with self.as_script():
            if not (self.device.builds and any(options.values())):
                return lowered_once(kernel).artifact
            with compiling(kernel):
                return self._lower_for_real(root, context, **options)

    def _default_adapter(self, kernel: Kernel, compiled: Any) -> Adapter:
        def by_tilelang() -> Any:
            with compiling(kernel):
                return self.compile_for_real(compiled, kernel.func, list(kernel.outputs) or None)

        return self.device.adapter(kernel, compiled, by_tilelang)

    def _meet(self, func: Any, target: Any, configs: Any, **fields: Any) -> Kernel:
        """The `Kernel` for what the script compiles. A new one is visited."""
        name = str(func.attrs.get("global_symbol", "kernel"))
        definition = self.definitions.of(func)
        call = replace(definition.call, config=self.tuning.config) if definition else None
        fields["variables"] = dict(sorted(_nvcc_variables().items() - self._variables_at_start.items()))
        kernel = Kernel(name, Boxed(func), plain_target(target), plain(configs), call=call, **fields)
        kernel = replace(kernel, group=self.tuning.group)
        if not self.selecting or self.request.kernel not in (None, name, call and call.function):
            self.others += [name] if self.selecting and name not in self.others else []
            return replace(kernel, index=-1)
        hashes = tuple(map(ties.structural_hash, (func, *(each.get() for each in kernel.group))))
        key = (name, hashes, repr((kernel.target, kernel.pass_configs, fields)))
        with self._lock:
            if key not in self._known:
                self.device.admit(kernel)
                kernel = replace(kernel, index=len(self.kernels), digest=hash(hashes), position=position_of(func))
                self.kernels.append(kernel)
                self._known[key] = kernel, self._visited(kernel)
            kernel, failed = self._known[key]
        if failed and not self.request.keep_going:
            self._raise(failed)
        return kernel

    def _visited(self, kernel: Kernel) -> Failed | None:
        self.tell(kernel)
        self._inside.visit = True
        try:
            self.tell(Visited(kernel, self._visit(kernel) if self._visit else None))
        except Failed as failed:
            self.tell(Visited(kernel, failure=failed.failure))
            return failed
        except (Exception, Abort) as error:  # the tool's own trouble, which the script must not catch
            self.abort(error.__cause__ if isinstance(error, Abort) else error)
        finally:
            self._inside.visit = False
        return None

    @contextlib.contextmanager
    def as_script(self) -> Iterator[None]:
        """Compile without meeting the kernel again, and show the script a failure as TileLang would."""
        before, self._inside.visit = getattr(self._inside, "visit", False), True
        try:
            yield
        except Failed as failed:
            self._raise(failed)
        except ToolError as error:
            self.abort(error)
        finally:
            self._inside.visit = before

    def _raise(self, failed: Failed) -> NoReturn:
        error = failed.__cause__ or RuntimeError(failed.failure.message)
        setattr(error, _FAILURE, failed.failure)
        self.record(error)
        raise error from None

    def tell(self, event: object) -> None:
        """Hand an event to whoever follows the run."""
        self._tell(event)

    def abort(self, error: BaseException | None = None) -> NoReturn:
        """End the script now."""
        self.aborted = self.aborted or Abort()
        raise self.aborted from error

    def launched(self, launch: Launch, values: Sequence[Any]) -> bool:
        """Report a launch that is new, hand it to `on_launch`, and say whether there is such a judge."""
        if launch.kernel_index < 0:
            return False
        kernel, seen = self.kernels[launch.kernel_index], self._launched.setdefault(launch.kernel_index, set())
        if launch not in seen:
            seen.add(launch)
            whole = describe_launch(kernel, values) if len(seen) <= WITH_CONTENTS else launch
            pairs = zip(launch.arguments, whole.arguments, strict=True)
            self.tell(replace(launch, arguments=tuple(replace(each, value=full.value) for each, full in pairs)))
        if self.on_launch:
            with self.as_script():
                try:
                    self.on_launch(kernel, launch)
                except Failed as failed:
                    failure = replace(failed.failure, **identity(kernel))
                    raise Failed(failure) from failed.__cause__ or as_raised(failure)
                except ToolError:
                    raise
                except Exception as error:
                    raise Failed(refused(kernel, launch.position, error)) from error
        return self.on_launch is not None

    def record(self, error: BaseException) -> None:
        """Note the exception of a kernel, a config or a test, which the script may go on to catch."""
        if not any(error is known for known in self.errors):
            self.errors.append(error)
            if hasattr(error, _FAILURE) or not self.device.excuse(error):
                self.tell(self.failure_of(error))

    def failure_of(self, error: BaseException) -> Failure:
        """The failure for an exception that reached the script."""
        if not hasattr(error, _FAILURE):
            failure = self.device.diagnose(error)
            definition = self.definitions.latest if failure.stage is Stage.FRONTEND else None
            if definition:
                failure = replace(failure, kernel=definition.function.__name__, arch=self.arch.name)
            vars(error).update({_FAILURE: failure, "__tiletools_definition__": definition})
        return getattr(error, _FAILURE)

    def definition_of(self, error: BaseException) -> Definition | None:
        """What made the kernel that an exception belongs to."""
        index = self.failure_of(error).kernel_index
        if index is not None and index >= 0:
            return self.definitions.of(self.kernels[index].func)
        return getattr(error, "__tiletools_definition__", None)

    def python_of(self, kernel: Kernel) -> Definition | None:
        """What made a kernel."""
        return self.definitions.of(kernel.func)

    def excusable(self, error: BaseException) -> BaseException | None:
        """The exception to judge in place of one that reached the script; None if no device can excuse it."""
        cause = self.root_cause(error)
        return None if getattr(getattr(cause, _FAILURE, None), "kernel_index", None) is not None else cause

    def root_cause(self, error: BaseException) -> BaseException:
        """The exception of a kernel, a config or a test that lies behind the one that ended the script."""
        if str(error).startswith("Auto-tuning failed") and self.tuning.errors:
            return self.root_cause(self.tuning.errors[0])
        link: BaseException | None = error
        while link is not None:
            if getattr(link, _FAILURE, None) and self.failure_of(link).stage is not Stage.SCRIPT:
                return link
            link = link.__cause__ or (link.__context__ if isinstance(error, SystemExit) else None)
        return error


def _nvcc_variables() -> dict[str, str]:
    return {name: os.environ.get(name, "") for name in (*FLAG_VARIABLES, *SEARCH_VARIABLES)}


def _effective(configs: dict[str, Any], compile_flags: list[str] | None, backend: str) -> dict[str, Any]:
    """The pass configs, with the flags that the backend really gives to its compiler."""
    own = configs.get(_FLAGS) or []
    if backend in ("cython", "nvrtc"):  # they do not read that config
        own, configs = [], {name: value for name, value in configs.items() if name != _FLAGS}
    return (
        {**configs, _FLAGS: [*([own] if isinstance(own, str) else own), *compile_flags]} if compile_flags else configs
    )
