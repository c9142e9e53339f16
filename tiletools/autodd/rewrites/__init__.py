"""The kinds of edit, in the order in which they are tried. The rewrites of one stage share one parse."""

from tiletools.autodd.rewrites import (
    axes,
    blocks,
    buffers,
    constants,
    deletion,
    inline,
    items,
    numbers,
    parameters,
    simplification,
    value_flow,
)
from tiletools.autodd.rewrites.protocol import Rewrite

# For a whole script, whose failing kernel could not be taken out of it.
SCRIPT_STAGES = (
    (Rewrite(deletion.drop_what_never_ran, groups=1, chance=0.9, observes=True),),
    (Rewrite(deletion.delete_statements, groups=4, chance=0.5),),
    (Rewrite(deletion.delete_keeping_orphans, groups=4, chance=0.5, orphans=False),),
    (Rewrite(constants.write_observed_values, groups=1, chance=0.9, observes=True),),
)

STAGES = (
    (
        Rewrite(deletion.keep_the_slice, chance=0.5),
        Rewrite(deletion.delete_statements, groups=4, chance=0.5, retry=True),
    ),
    (
        Rewrite(items.drop_unused_names, groups=1, chance=0.9),
        Rewrite(inline.inline_functions, chance=0.9),
        Rewrite(axes.shrink_grids, chance=0.9),
        Rewrite(blocks.unwrap_loops, chance=0.5, retry=True),
        Rewrite(blocks.take_branches, chance=0.5, retry=True),
        Rewrite(blocks.unwrap_comprehensions),
        Rewrite(blocks.lift_the_failing_line),
        Rewrite(blocks.unwrap_contexts, chance=0.5),
        Rewrite(items.drop_keywords, groups=2, chance=0.7, retry=True),
        Rewrite(buffers.copy_whole_buffers, chance=0.9),
        Rewrite(buffers.allocate_views, chance=0.7),
        Rewrite(deletion.empty_special_loops, orphans=False),
        Rewrite(items.split_assignments, chance=0.9),
        Rewrite(constants.fold_constants, groups=1, chance=0.9),
        Rewrite(items.unname_dtypes, groups=1, chance=0.9),
    ),
    (
        Rewrite(deletion.delete_blocks),
        Rewrite(deletion.delete_first_bindings),
        Rewrite(buffers.simplest_operations),
        Rewrite(buffers.forward_copies),
        Rewrite(buffers.drop_regions, chance=0.5),
        Rewrite(axes.plain_loops),
        Rewrite(simplification.zero_indices, groups=2, chance=0.7),
        Rewrite(simplification.keep_operands, chance=0.7),
        Rewrite(simplification.simplify_expressions, chance=0.35),
        Rewrite(parameters.remove_parameters, chance=0.7),
        Rewrite(items.drop_decorations, chance=0.5),
        Rewrite(items.drop_last_bindings, chance=0.9),
        Rewrite(items.drop_arguments),
        Rewrite(items.drop_elements, groups=8, chance=0.5),
        Rewrite(inline.inline_variables, chance=0.7),
        Rewrite(inline.unpack_objects, chance=0.7),
    ),
    (
        Rewrite(deletion.delete_with_users),
        Rewrite(buffers.merge_buffers, retry=True),
        Rewrite(parameters.merge_parameters),
        Rewrite(buffers.drop_dimensions, chance=0.5),
        Rewrite(buffers.drop_transpositions, chance=0.5),
        Rewrite(buffers.use_shared_memory),
        Rewrite(buffers.use_scalars, chance=0.5),
        Rewrite(axes.drop_loop_axes, chance=0.5),
        Rewrite(numbers.shrink_numbers, chance=0.35),
        Rewrite(numbers.round_floats, groups=1, chance=0.9),
        Rewrite(deletion.delete_keeping_orphans, groups=4, orphans=False),
    ),
)

# For a kernel that has to run, and must keep a meaning. Each candidate costs a compilation, so few are long shots.
KERNEL_STAGES = (
    (
        Rewrite(axes.shrink_grids, chance=0.9),
        Rewrite(deletion.delete_statements, chance=0.35),
        Rewrite(items.drop_unused_names, groups=1, chance=0.9),
        Rewrite(inline.inline_functions, chance=0.9),
        Rewrite(items.split_assignments, chance=0.9),
        Rewrite(constants.fold_constants, groups=1, chance=0.9),
        Rewrite(items.unname_dtypes, groups=1, chance=0.9),
        Rewrite(value_flow.copy_an_operand, chance=0.5),
        Rewrite(value_flow.load_ones, chance=0.5),
    ),
    (
        Rewrite(deletion.delete_blocks),
        Rewrite(blocks.unwrap_loops, chance=0.35),
        Rewrite(blocks.take_branches, chance=0.35),
        Rewrite(blocks.unwrap_contexts),
        Rewrite(value_flow.drop_options, groups=2, chance=0.7),
        Rewrite(buffers.copy_whole_buffers, chance=0.7),
        Rewrite(buffers.allocate_views, chance=0.5),
        Rewrite(buffers.forward_copies, chance=0.35),
        Rewrite(simplification.simplify_expressions, chance=0.35),
        Rewrite(buffers.drop_dimensions, chance=0.5),
        Rewrite(value_flow.use_float32, chance=0.7),
    ),
    (
        Rewrite(deletion.delete_first_bindings),
        Rewrite(buffers.simplest_operations),
        Rewrite(buffers.drop_regions, chance=0.5),
        Rewrite(simplification.zero_indices, groups=2, chance=0.5),
        Rewrite(parameters.remove_parameters, chance=0.7),
        Rewrite(items.drop_arguments),
        Rewrite(inline.inline_variables, chance=0.7),
        Rewrite(value_flow.merge_like_buffers),
        Rewrite(buffers.drop_transpositions, chance=0.5),
        Rewrite(axes.drop_loop_axes, chance=0.5),
        Rewrite(numbers.round_floats, groups=1, chance=0.9),
    ),
    (Rewrite(numbers.shrink_equal_numbers, chance=0.35),),
)

__all__ = ["KERNEL_STAGES", "SCRIPT_STAGES", "STAGES", "Rewrite"]
