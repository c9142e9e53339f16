"""A second opinion: another build of a kernel, which gives the right answer on a GPU."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from tiletools.core.model.arch import Arch, find_arch
from tiletools.core.model.request import Request


@dataclass(frozen=True)
class Opinion:
    """A good build."""

    arch: Arch | None = None
    pass_configs: Mapping[str, Any] = field(default_factory=dict)
    skipped_pass: str | None = None

    @classmethod
    def named(cls, arch: str | None, pass_configs: Mapping[str, Any] | None) -> Opinion | None:
        """The build that a user names, if any."""
        return cls(find_arch(arch) if arch else None, dict(pass_configs or {})) if arch or pass_configs else None

    def applied_to(self, request: Request) -> Request:
        """The request for a run of a whole script with this build."""
        launching = replace(request.launching, skipped_passes=frozenset(filter(None, [self.skipped_pass])))
        configs = {**request.pass_configs, **self.pass_configs}
        return replace(request, arch=self.arch or request.arch, pass_configs=configs, launching=launching)

    def __str__(self) -> str:
        configs = ", ".join(f"{key}={value}" for key, value in self.pass_configs.items())
        parts = (
            f"for {self.arch}" if self.arch else "",
            configs and f"with {configs}",
            self.skipped_pass and f"without the pass {self.skipped_pass}",
        )
        return f"the build {' '.join(filter(None, parts))}"
