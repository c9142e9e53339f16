"""A name in another library, which is looked up when it is used and may be gone in the next release."""

from __future__ import annotations

import contextlib
import functools
import importlib
from typing import Any

from tiletools.core.compatibility import patches
from tiletools.core.compatibility.release import installed_version, require_tilelang, unsupported
from tiletools.core.errors import ToolError

NOTHING = ""  # for `older`: those releases have nothing of the kind, so there is nothing to patch


class Tie:
    """Stands for `module` or `module:attribute.attribute`. It can be called, and has that object's attributes.

    An `optional` one is missing from some builds of the supported releases. `older` is the path to take in a release
    that lacks the first path, or that lacks the tie `since`. A module that begins with a dot is one of `older/`.
    """

    def __init__(
        self, path: str, *, optional: bool = False, older: str | None = None, since: Tie | None = None
    ) -> None:
        self.path, self.optional, self._older, self._since = path, optional, older, since

    def resolve(self) -> Any:
        """The object itself. Raises a `ToolError` with the installed and the supported versions if it is missing."""
        owner, name = self._place
        try:
            return getattr(owner, name) if name else owner
        except AttributeError as error:
            raise self._missing() from error

    @functools.cached_property
    def is_older(self) -> bool:
        """Whether the installed release needs the `older` path."""
        if self._since:
            return self._since.is_older
        return self._older is not None and not Tie(self.path).is_present()

    def is_present(self) -> bool:
        """Whether the installed library has it."""
        try:
            self.resolve()
        except ToolError:
            return False
        return True

    def patch(self, replacement: object) -> Any:
        """Replace it, as `patches.patch` does, and return the original."""
        return patches.keep(self.patched(replacement))

    def patched(self, replacement: object) -> contextlib.AbstractContextManager[Any]:
        """Replace it inside a block, which gets the original."""
        if self._older == NOTHING and self.is_older:
            return contextlib.nullcontext()
        if not self.optional:
            self.resolve()
        return patches.patched(*self._place, replacement)

    @functools.cached_property
    def _place(self) -> tuple[Any, str]:
        """The owner, and the name in it."""
        module, _, attributes = (self._older if self._older and self.is_older else self.path).partition(":")
        *owners, name = attributes.split(".")
        if not module.startswith("torch"):
            require_tilelang()  # it also makes `tvm` importable
        try:
            return functools.reduce(getattr, owners, importlib.import_module(module, f"{__package__}.older")), name
        except (ImportError, AttributeError) as error:
            raise self._missing() from error

    def _missing(self) -> ToolError:
        name = self.path.replace(":", ".")
        if name.startswith("torch"):
            return ToolError(f"tiletools needs {name}, which the installed PyTorch {installed_version('torch')} lacks")
        return unsupported(f" and has no {name}")

    def __call__(self, /, *args: Any, **options: Any) -> Any:
        return self.resolve()(*args, **options)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):  # `inspect`, `pickle` and test runners ask for these, and must import nothing
            raise AttributeError(name)
        return getattr(self.resolve(), name)

    def __reduce__(self) -> tuple[object, ...]:
        return functools.partial(Tie, optional=self.optional, older=self._older, since=self._since), (self.path,)
