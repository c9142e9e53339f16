"""What a script's launches go to. A new device is one subclass, and one row in `by_mode.py`."""

from __future__ import annotations

import abc
import ast
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from typing import Any, ClassVar, Protocol

from tiletools.core.compiler.diagnose import diagnose
from tiletools.core.model.arch import Arch
from tiletools.core.model.failure import Failure
from tiletools.core.model.kernel import Definition, Kernel, Launch
from tiletools.core.model.request import Ending, Request


class Adapter(Protocol):
    """The object through which TileLang's `JITKernel` launches a kernel and shows its code."""

    func: Callable[..., Any]


class DeviceHost(Protocol):
    """What a device may ask of the run that it serves. `Session` describes the methods."""

    request: Request
    arch: Arch
    kernels: list[Kernel]

    def as_script(self) -> AbstractContextManager[None]: ...

    def tell(self, event: object) -> None: ...

    def launched(self, launch: Launch, values: Sequence[object]) -> bool: ...

    def python_of(self, kernel: Kernel) -> Definition | None: ...

    def excusable(self, error: BaseException) -> BaseException | None: ...


class Device(abc.ABC):
    """A device for one run, in its worker. The methods stand in the order in which a run calls them."""

    executes: ClassVar[bool] = False  # launches give real values, and take real time
    builds: ClassVar[bool] = True  # a script that asks `tilelang.lower` for a binary gets one
    helps: ClassVar[bool] = True  # a file that only defines kernels or tests is made to use them

    def __init__(self, host: DeviceHost) -> None:
        self.host = host
        self.values_read = False  # whether the script has looked at a real value after a launch

    @abc.abstractmethod
    def install(self) -> None:
        """Make the process see this device. Every change goes through `compatibility.patches`."""

    def prepare(self, tree: ast.Module) -> ast.Module:
        """A module of the user's, as it is to run."""
        return tree

    def admit(self, kernel: Kernel) -> None:  # noqa: B027 - most devices admit all
        """Raise if the script asks for this kernel only because the device is not a GPU."""

    @abc.abstractmethod
    def adapter(self, kernel: Kernel, compiled: Any, by_tilelang: Callable[[], Adapter]) -> Adapter:
        """What launches a kernel for the `JITKernel` that is `compiled`. It tells the host of each launch.

        `by_tilelang` gives the adapter that TileLang would make.
        """

    def diagnose(self, error: BaseException) -> Failure:
        """The failure for an exception of the script's."""
        return diagnose(error)

    def excuse(self, error: BaseException) -> str | None:
        """Why an exception may be the device's doing; None if it is the user's failure."""
        return None

    def finish(self) -> None:  # noqa: B027 - most devices have nothing left to do
        """The script has ended well."""

    def forget(self) -> None:  # noqa: B027 - most devices keep no account
        """Leave all that has happened so far out of `account`, as for a new test or a new cell."""

    def account(self, ending: Ending) -> Ending:
        """The run's ending, with what the device knows of it."""
        return ending
