"""The kinds of fix. Each is a function from a `Scene` to its `Proposal`s."""

from tiletools.fixes.kinds import (
    dtypes,
    first_values,
    launch_arguments,
    loop_forms,
    pass_configs,
    policies,
    racing_adds,
    staging,
    tile_numbers,
    waits,
)

KINDS = (
    tile_numbers.other_numbers,
    policies.other_policies,
    dtypes.wider_accumulators,
    dtypes.cast_operands,
    dtypes.cast_values,
    staging.through_shared,
    loop_forms.serial_loops,
    loop_forms.rounded_grids,
    first_values.clears,
    first_values.zeroed_tensors,
    first_values.variables,
    waits.plain_waits,
    waits.barrier_waits,
    waits.arrivals,
    racing_adds.atomic_adds,
    launch_arguments.converted_arguments,
)
LAST_KINDS = (pass_configs.switched,)  # they wait for another search
