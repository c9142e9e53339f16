"""Says which kernel and which buffer a finding is about."""

from __future__ import annotations

import re
from dataclasses import replace

from tiletools.core.ir.statements import buffers_of
from tiletools.core.model.finding import Finding
from tiletools.core.model.kernel import Kernel

_WHERE_A_BUFFER_STANDS = re.compile(r"(?<=\bof )\w+\b(?! \d)|\w+(?=\[)|^\w+(?= is | fails )|(?<=\bfrom )\w+")


def attributed(finding: Finding, kernel: Kernel) -> Finding:
    """One that an earlier launch has made stays that launch's."""
    if finding.kernel:
        return finding
    names = {str(each.name) for each in buffers_of(kernel.func)}
    named = (each for each in _WHERE_A_BUFFER_STANDS.findall(finding.message.partition("\n")[0]) if each in names)
    return replace(finding, kernel=kernel.name, arch=kernel.arch, kernel_index=kernel.index, buffer=next(named, ""))
