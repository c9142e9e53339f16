"""Tiny PTX kernels, one for each form of an instruction, to set the simulator beside a GPU."""

from probes import copies, matrices, scalars, warps


def all_probes():
    """By their names."""
    return {each.name: each for family in (scalars, warps, matrices, copies) for each in family.probes()}
