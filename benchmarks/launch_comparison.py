"""For simulate_gpu.py, in the worker: one launch on the GPU beside the same launch in the simulator.

Integers must be equal. A float's error is taken against the larger of its own size and its tensor's root mean square.
It may be four epsilons of the narrowest float that the kernel computes, but at most 1/8 and at least 2^-13. A
kernel that takes fp8 has 2^-8, since `wgmma` sums such products with fewer bits than a float32 has.
"""

import numpy as np
import torch

from tiletools.core.devices.launches import describe_launch, is_capturing
from tiletools.core.devices.simulated.device_calls import CompiledKernel
from tiletools.core.devices.simulated.launch_tensors import LaunchTensors
from tiletools.core.devices.simulated.ptx_arguments import by_memory, prepare_pass
from tiletools.core.devices.torch_cuda.storage import Unobserved, marks, tensors_in
from tiletools.core.ir.effects import uses_addresses, written_parameters
from tiletools.core.simulator.metering import Ration
from tiletools.core.simulator.number_types import NotModelled, widened
from tiletools.core.simulator.ptx_level.ptx_launch import run_ptx
from tiletools.core.simulator.source_level.engine import LaunchSetting
from tiletools.core.simulator.source_level.execution import SourceLaunch
from tiletools.core.simulator.source_level.kernel_program import KernelProgram

LARGEST = 3 << 28  # bytes of one launch's tensors
MOST_JUDGED = 1 << 22  # elements of one tensor, evenly spaced


def watch_launches(session, budget):
    """Have the session tell of each kernel's first launch."""
    usual, seen = session.adapter, set()

    def adapter(kernel, compiled):
        made = usual(kernel, compiled)
        launch = made.func

        def watched(*values, **options):
            if kernel.index in seen or is_capturing() or not kernel.is_cuda:
                return launch(*values, **options)
            seen.add(kernel.index)
            before = _on_cpu(values) if _size(values) <= LARGEST else None
            results = launch(*values, **options)
            outputs = [*tensors_in([results])] if kernel.outputs else []
            if before is None or _size([*values, *outputs]) > LARGEST:
                found = dict.fromkeys(("source", "ptx"), _left_out("its tensors are too large"))
            else:
                try:
                    with session.as_script(), Unobserved():
                        found = _compare(kernel, before, _on_cpu(values), _on_cpu(outputs), Ration(budget, 4 * budget))
                except NotModelled as error:
                    found = dict.fromkeys(("source", "ptx"), _left_out(str(error)))
            session.tell({"kernel": kernel.name, **found})
            return results

        made.func = watched
        return made

    session.adapter = adapter


def _size(values):
    return sum(each.untyped_storage().nbytes() for each in tensors_in(values))


def _on_cpu(values):
    """Copies that share their storages as the tensors do."""
    storages = {each.untyped_storage().data_ptr(): each.untyped_storage() for each in tensors_in(values)}
    storages = {address: each.cpu() for address, each in storages.items()}

    def moved(each):
        place = storages[each.untyped_storage().data_ptr()], each.storage_offset(), each.shape, each.stride()
        return torch.empty(0, dtype=each.dtype, device="cpu").set_(*place)

    return [moved(each) if isinstance(each, torch.Tensor) else each for each in values]


def _left_out(reason):
    return {"result": "not compared", "detail": reason}


def _compare(kernel, before, after, outputs, ration):
    def as_arguments(inputs, made):
        given, by_place = iter(inputs), dict(zip(kernel.outputs, made, strict=True))
        values = [by_place[at] if at in by_place else next(given) for at in range(len(kernel.func.params))]
        return LaunchTensors(program, values, lambda address: None)

    if uses_addresses(kernel.func):
        return dict.fromkeys(("source", "ptx"), _left_out("it follows addresses of the GPU's"))
    program, blanks = KernelProgram(kernel.func), [torch.zeros_like(each) for each in outputs]
    for each in blanks:
        marks(each)["unwritten"] = True
    tensors, symbols = as_arguments(before, blanks), describe_launch(kernel, before).symbols
    real = dict(zip(tensors.each, (each.data for each in as_arguments(after, outputs).each), strict=True))
    tensors.keep_originals(written_parameters(kernel.func))
    setting = LaunchSetting(kernel.is_guarded, is_silent=True)
    source = SourceLaunch(program, tensors.arguments, symbols, ration, setting).run(seeks_non_finite=False)
    compiled = CompiledKernel(kernel)
    ptx = run_ptx(lambda: prepare_pass(compiled, tensors, symbols, ration), lambda first, again: False)
    stored, pieces = by_memory(ptx.run), {"source": [], "ptx": []}
    for memory, tensor in tensors.each.items():
        own, aftermath, size = stored.get(memory), source.memories.get(memory), tensor.element_size()
        raw, taints = f"u{min(size, 8)}", aftermath.taints if aftermath and memory.kind.bits == 8 * size else None
        if not (aftermath and aftermath.tiles) and (not own or own.written is None):
            continue
        theirs, old = real[memory].view(raw), tensors.as_before(memory).view(raw)
        changed = np.False_ if memory.unwritten is True else theirs != old
        sure = np.True_ if taints is None or not aftermath.is_whole else taints == 0
        dtype, is_summed = memory.kind.dtype if memory.kind.bits == 8 * size else raw, not own or own.is_accumulated
        if aftermath and (aftermath.is_whole or not is_summed):
            ours = memory.data.view(raw)
            judged = (ours != old) | ((changed | (memory.unwritten is True)) & aftermath.is_whole)
            pieces["source"].append((ours.view(dtype), theirs.view(dtype), judged & sure))
        if own and own.written is not None and (ptx.is_whole or not is_summed):
            judged = own.written[:: theirs.itemsize] | (changed & ptx.is_whole)
            pieces["ptx"].append((own.data.view(dtype), theirs.view(dtype), judged & sure))
    least = 2**-8 if any(each.kind.is_float and each.kind.bits == 8 for each in tensors.each) else 2**-13
    tolerance = min(max(4 * program.epsilon, least), 1 / 8)
    runs = {"source": (source.engine, source.reason, source.halted), "ptx": (ptx.run, ptx.reason, ptx.is_halted)}
    found = {level: _judge(pieces[level], tolerance, *each) for level, each in runs.items()}
    found["ptx"]["findings"] = [each.message for each in ptx.findings]
    return found


def _judge(pieces, tolerance, meter, reason, is_halted):
    if reason or is_halted or meter.follows_a_sample:
        return _left_out(reason[0] if reason else "it does not end" if is_halted else "it is past the budget")
    count = unequal = beyond = worst = 0
    for ours, theirs, judged in pieces:
        places = np.flatnonzero(judged)
        a, b = (widened(each[places[:: 1 + len(places) // MOST_JUDGED]]) for each in (ours, theirs))
        differs = (a != b) & ~((a != a) & (b != b))
        with np.errstate(all="ignore"):
            sizes = np.abs(np.nan_to_num(b.astype("f8"), posinf=0, neginf=0))
            errors = np.abs(a.astype("f8") - b) / np.maximum(sizes, np.sqrt(np.square(sizes).mean()))
        errors = np.nan_to_num(errors[differs], nan=1e9) if a.dtype.kind == "f" else np.full(differs.sum(), 1e9)
        count, unequal, beyond = count + len(a), unequal + len(errors), beyond + int((errors > tolerance).sum())
        worst = max(worst, float(errors.max(initial=0)))
    if not count or not meter.blocks_run:
        return _left_out("no element is final within the budget")
    facts = {"elements": count, "unequal": unequal, "beyond": beyond, "worst": worst, "tolerance": tolerance}
    detail = f"{meter.blocks_run}/{meter.blocks} blocks, {unequal}/{count} unequal, {beyond} beyond, worst {worst:.2g}"
    return {"result": "differs" if beyond else "agrees", "detail": detail, **facts}
