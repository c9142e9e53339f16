"""Asynchronous copies, mbarriers, and the shared memory of a cluster."""

import itertools
import math

import numpy as np

from probes.operands import operand
from probes.probe import Probe, element, random_bytes, spellings

_SIZE = 16384
_MAP_TYPES = {"u8": 0, "u16": 1, "s32": 3, "f16": 6, "f32": 7, "f64": 8, "bf16": 9}
_MEET = "barrier.cluster.arrive; barrier.cluster.wait;"
_WAIT = "{{ again: mbarrier.try_wait.parity.shared.b64 %p, [%barrier], {}; @!%p bra again; }}"
_LOAD = "shared::cluster.global.mbarrier::complete_tx::bytes"
REDUCTIONS = "{add,min,max}.{u32,s32,u64} {inc,dec}.u32 {and,or,xor}.b32 add.{f32,f64} {add.noftz,min,max}.{f16,bf16}"


def _with_barrier(arrivals, meeting="bar.sync 0;"):
    """Afterwards %p holds in the block's first thread."""
    made = f"@%p mbarrier.init.shared.b64 [%barrier], {arrivals}; fence.proxy.async;"
    return f"setp.eq.u32 %p, %own, 0; {made} {meeting}"


def _loading(copy, size, meeting="bar.sync 0;"):
    expect = f"@%p mbarrier.arrive.expect_tx.shared.b64 _, [%barrier], {size};"
    return f"{_with_barrier(1, meeting)} {expect} {copy}; {_WAIT.format(0)} {meeting}"


def _storing(copy):
    return f"setp.eq.u32 %p, %own, 0; @%p {copy}; cp.async.bulk.commit_group; cp.async.bulk.wait_group 0;"


def _of_threads():
    data, start = random_bytes(0, 4096), "mad.lo.u32 %w0, %own, 16, %tile; mad.wide.u32 %d0, %own, 16, %memory;"
    for form, size in (("ca", 4), ("ca", 8), ("ca", 16), ("cg", 16)):
        parts = {"whole": ([], ""), "in part": ([np.arange(128, dtype="u4") % (size + 1)], ", %a0")}
        parts["ignored"] = [operand("pred", 0)[:128]], ", %a0"
        for name, (given, more) in parts.items():
            end = "cp.async.wait_all;" if form == "cg" else "cp.async.commit_group; cp.async.wait_group 0;"
            body = f"{start} cp.async.{form}.shared.global [%w0], [%d0+2048], {size}{more}; {end}"
            yield Probe(f"cp.async.{form} {size}, {name}", body, given, [], data, True, "tile")
    body = f"""{_with_barrier(128)} {start} cp.async.cg.shared.global [%w0], [%d0+2048], 16;
        cp.async.mbarrier.arrive.noinc.shared.b64 [%barrier]; {_WAIT.format(0)}"""
    yield Probe("cp.async.mbarrier.arrive", body, [], [], data, True, "tile")
    body = f"""{_with_barrier(256)} {start} xor.b32 %w1, %w0, 512; {_WAIT.format(1)} bar.sync 0;
        mbarrier.expect_tx.shared.b64 [%barrier], 8; st.shared.b32 [%w0], %t;
        mbarrier.complete_tx.shared.b64 [%barrier], 8;
        mbarrier.arrive.shared.b64 _, [%barrier], 2; {_WAIT.format(0)} ld.shared.b32 %r0, [%w1];
        mbarrier.test_wait.parity.shared.b64 %r1, [%barrier], 0; bar.sync 0; st.shared.b32 [%w0+4], %r0;
        mbarrier.arrive.shared.b64 _, [%barrier]; mbarrier.arrive.shared.b64 _, [%barrier]; {_WAIT.format(1)}
        ld.shared.b32 %r2, [%w1+4];"""
    yield Probe("mbarrier, two phases", body, [], ["u32", "pred", "u32"], data, True)


def _of_runs():
    data = random_bytes(1, 4096)
    body = _loading(f"@%p cp.async.bulk.{_LOAD} [%tile+32], [%memory+2064], 1008, [%barrier]", 1008)
    yield Probe("cp.async.bulk, a load", body, [], [], data, True, "tile")
    body = _storing("cp.async.bulk.global.shared::cta.bulk_group [%memory+48], [%tile+2048], 1008")
    yield Probe("cp.async.bulk, a store", body, [], [], data, True, "memory")
    for each in (each for pattern in REDUCTIONS.split() for each in spellings(pattern)):
        name = each.rpartition(".")[2]
        memory = np.concatenate([operand(name, at)[:2048] for at in range(2)])
        half = memory.nbytes // 2
        body = _storing(f"cp.reduce.async.bulk.global.shared::cta.bulk_group.{each} [%memory], [%tile+{half}], {half}")
        yield Probe(f"cp.reduce.async.bulk.{each}", body, [], [], memory, True, "memory")


def _of_boxes(name, sizes, box, corner, swizzle=0, steps=None):
    width, rank, steps = element(name).itemsize, len(sizes), steps or [1] * len(sizes)
    strides = [width * math.prod(sizes[:axis]) for axis in range(rank)]
    fields = {"dtype": _MAP_TYPES[name], "sizes": sizes, "strides": strides, "steps": steps, "box": box}
    common = {"tile": True, "tensor_map": {**fields, "swizzle": swizzle}}
    memory = np.random.RandomState(2).randint(0, 100, _SIZE // width).astype(element(name))
    place, title = f"[%map, {{{', '.join(map(str, corner))}}}]", f"{name} {box} at {corner}, swizzle {swizzle}"
    size = width * math.prod(-(-count // step) for count, step in zip(box, steps, strict=True))
    body = _loading(f"@%p cp.async.bulk.tensor.{rank}d.{_LOAD} [%tile+1024], {place}, [%barrier]", size)
    yield Probe(f"TMA load of {title}", body, memory=memory, shows="tile", **common)
    for verb, opcode in (("store", "cp.async"), *[("add", "cp.reduce.async")] * (name in ("s32", "f16", "f32"))):
        form = f"{opcode}.bulk.tensor.{rank}d.global.shared::cta{'.add' * (verb == 'add')}.tile.bulk_group"
        if min(corner) >= 0:
            body = _storing(f"{form} {place}, [%tile+8192]")
            yield Probe(f"TMA {verb} of {title}", body, memory=memory, shows="memory", **common)


def _of_pixels(step, corner, offsets):
    fields = {"dtype": 6, "sizes": (32, 7, 6, 3), "strides": (2, 64, 448, 2688), "steps": (1, step, step, 1)}
    fields |= {"box": (32, 24), "swizzle": 2, "corners": ((-1, -1), (-1, -1))}
    copy = f"""mov.b16 %x, {offsets[0]}; mov.b16 %y, {offsets[1]}; @%p cp.async.bulk.tensor.4d.im2col.{_LOAD} [%tile],
        [%map, {{{", ".join(map(str, corner))}}}], [%barrier], {{%x, %y}}"""
    body = f".reg .b16 %x, %y; {_loading(copy, 64 * 24)}"
    name = f"TMA im2col at {corner} with {offsets}, step {step}"
    return Probe(name, body, memory=random_bytes(3, _SIZE), tile=True, shows="tile", tensor_map=fields)


def _of_clusters():
    common = {"memory": random_bytes(4, 4096), "tile": True, "shows": "tile", "blocks": 4, "cluster": 2}
    other = "mov.u32 %w3, %cluster_ctarank; xor.b32 %w3, %w3, 1;"
    body = f"""{other} mad.lo.u32 %w0, %own, 16, %tile; st.shared.b32 [%w0], %t; {_MEET}
        mapa.shared::cluster.u32 %w1, %w0, %w3; ld.shared::cluster.b32 %r0, [%w1]; st.shared::cluster.b32 [%w1+4], %t;
        cvt.u64.u32 %d0, %w0; cvta.shared.u64 %d0, %d0; mapa.u64 %d0, %d0, %w3; red.add.u32 [%d0+8], %t; {_MEET}"""
    yield Probe("mapa", body, [], ["u32"], **common)
    body = f"""{other} {_with_barrier(128, _MEET)} mapa.shared::cluster.u32 %w1, %barrier, %w3;
        mbarrier.arrive.release.cluster.shared::cluster.b64 _, [%w1]; {_WAIT.format(0)} {_MEET}"""
    yield Probe("mbarrier of another block", body, **common)
    copy = f"""mov.u32 %w3, %cluster_ctarank; setp.eq.and.u32 %p, %w3, 1, %p;
        @%p cp.async.bulk.{_LOAD}.multicast::cluster [%tile], [%memory+2048], 512, [%barrier], 3"""
    yield Probe("cp.async.bulk, a multicast", _loading(copy, 512, _MEET), **common)
    form = "cp.async.bulk.shared::cluster.shared::cta.mbarrier::complete_tx::bytes"
    copy = f"""mapa.shared::cluster.u32 %w0, %tile, %w3; mapa.shared::cluster.u32 %w1, %barrier, %w3;
        @%p {form} [%w0], [%tile+2048], 512, [%w1]"""
    start = f"{other} mad.lo.u32 %w0, %own, 4, %tile; st.shared.b32 [%w0+2048], %t;"
    yield Probe("cp.async.bulk, to another block", f"{start} {_loading(copy, 512, _MEET)}", **common)


def probes():
    yield from (*_of_threads(), *_of_runs(), *_of_clusters())
    for name, swizzle in itertools.product(("u8", "f16", "f32", "f64"), range(4)):
        row = (48 if swizzle == 0 else 16 << swizzle) // element(name).itemsize
        for corner in ((0, 0), (4 * row - 16 // element(name).itemsize, 15), (-16 // element(name).itemsize, -3)):
            yield from _of_boxes(name, (4 * row, 20), (row, 16), corner, swizzle)
    yield from _of_boxes("s32", (1000,), (64,), (960,))
    yield from _of_boxes("bf16", (64, 9, 7), (64, 8, 3), (0, 4, 5), 3)
    yield from _of_boxes("u16", (16, 5, 4, 3, 3), (8, 2, 3, 2, 2), (8, 4, 2, 1, 2))
    yield from _of_boxes("f32", (32, 40), (16, 15), (16, 30), 2, [1, 2])
    for step, (corner, offsets) in itertools.product((1, 2), (((0, -1, -1, 0), (0, 0)), ((0, 3, 3, 1), (2, 1)))):
        yield _of_pixels(step, corner, offsets)
