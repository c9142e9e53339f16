"""The tensor cores, and the moves of their fragments.

The ISA leaves the order and the rounding of a product's sums open. So each form runs twice: on numbers whose sums
are exact, with a few infinities and NaNs, bit for bit; and on random numbers, within a tolerance.
"""

import itertools

import numpy as np

from probes.probe import FLOATS, Probe, element, names, narrowed, random_bytes, spellings

THREADS = 128
DENSE = """m16n8k{8,16}.{f32.f16.f16,f16.f16.f16,f32.bf16.bf16} m16n8k{4,8}.f32.tf32.tf32
    m16n8k{16,32}.s32.{s8,u8}.{s8,u8} m16n8k{32,64}.s32.{s4,u4}.{s4,u4} m16n8k32.f32.{e4m3,e5m2}.{e4m3,e5m2}"""
SPARSE = """m16n8k{16,32}.{f32.f16.f16,f16.f16.f16,f32.bf16.bf16} m16n8k{8,16}.f32.tf32.tf32
    m16n8k{32,64}.s32.{s8.s8,u8.s8} m16n8k64.f32.{e4m3.e4m3,e5m2.e4m3} m16n8k{64,128}.s32.s4.s4"""
GROUPED = "f32.f16.f16 f16.f16.f16 f32.bf16.bf16 f32.tf32.tf32 f32.e4m3.e5m2 f16.e4m3.e4m3 s32.s8.u8"
_SECOND = 16384  # where B lies in the tile


def _bits(name):
    return 4 if name in ("s4", "u4") else 8 * element(name).itemsize


def _words(name, count, seed, is_exact):
    """So many registers full of such numbers."""
    if name not in FLOATS:
        return random_bytes(seed, count, "u4") >> (8 if name == "s32" else 0)
    random, size = np.random.RandomState(seed), count * 32 // _bits(name)
    values = random.randint(-3, 4, size) / 2 if is_exact else random.randn(size)
    values[random.randint(size, size=3 * is_exact)] = [np.inf, -np.inf, np.nan][: 3 * is_exact]
    dropped = random_bytes(seed, count, "u4") >> 19  # the tensor cores do not see these bits of a tf32
    words = narrowed(values, element(name)).view("u4")
    return words | dropped * (np.isfinite(values) & (values != 0)) if name == "tf32" else words


def _registers(name, count, seed, is_exact):
    return list(_words(name, count * THREADS, seed, is_exact).reshape(count, THREADS))


def _metadata(name):
    """Two places of each four, in order."""
    pairs = (0x4, 0xE) if name == "tf32" else (0x4, 0x8, 0xC, 0x9, 0xD, 0xE)
    return (np.random.RandomState(9).choice(pairs, (THREADS, 8)) << 4 * np.arange(8)).sum(1).astype("u4")


def _ways(result, factor):
    """Whether the sums are exact, the end of the probe's name, and its tolerance."""
    yield True, "", None
    if result != "s32":
        yield False, ", random", (2**-9, 2**-6) if result == "f16" or _bits(factor) == 8 else (2**-20, 2**-17)


def _of_a_warp(form, selector=None):
    shape, result, a, b = form.split(".")
    k, is_sparse = int(shape.partition("k")[2]), selector is not None
    counts = k * _bits(a) // 64 >> is_sparse, k * _bits(b) // 128, _bits(result) // 8
    vectors = [names("a", sum(counts[:at]), count) for at, count in enumerate(counts)]
    opcode = f"mma{'.sp::ordered_metadata' * is_sparse}.sync.aligned.{shape}.row.col.{result}.{a}.{b}.{result}"
    words = [names("r", 0, counts[2]), *vectors, *[f"%a{sum(counts)}", str(selector)] * is_sparse]
    for is_exact, suffix, tolerance in _ways(result, a):
        given = [e for at, name in enumerate((a, b, result)) for e in _registers(name, counts[at], at, is_exact)]
        name = f"mma{f'.sp {selector}' * is_sparse} {form}{suffix}"
        results = ["f16x2" if result == "f16" else result] * counts[2]
        yield Probe(name, f"{opcode} {', '.join(words)};", [*given, _metadata(a)], results, tolerance=tolerance)


def _descriptor(register, start, swizzle):
    fields = 2048 >> 4 << 16 | 1024 >> 4 << 32 | (0, 3, 2, 1)[swizzle] << 62
    return f"""add.u32 %w0, %tile, {start}; bfe.u32 %w0, %w0, 4, 14; cvt.u64.u32 {register}, %w0;
        or.b64 {register}, {register}, {fields:#x};"""


def _of_a_group(types, n, swizzle, *, turned=(0, 0), in_registers=False, selector=None, keeps=1, sign=1):
    result, a, b = types.split(".")
    is_sparse, count = selector is not None, n * _bits(result) // 64
    shape, step = f"m64n{n}k{256 // _bits(a) << is_sparse}", 32 * (swizzle == 3 and turned == (0, 0))
    words = [names("r", 0, count), names("a", count, 4) if in_registers else "%d0", "%d1"]
    words += [*[f"%a{count + 4}", str(selector)] * is_sparse, "%p", *["1", str(sign)] * (result != "s32")]
    words += map(str, turned[in_registers:]) if _bits(a) == 16 else ()
    body = f"""{_descriptor("%d0", step, swizzle)} {_descriptor("%d1", _SECOND + 2 * step, swizzle)}
        {" ".join(f"mov.b32 %r{at}, %a{at};" for at in range(count))} setp.ne.u32 %p, {keeps}, 0;
        wgmma.fence.sync.aligned; wgmma.mma_async{".sp" * is_sparse}.sync.aligned.{shape}.{types} {", ".join(words)};
        wgmma.commit_group.sync.aligned; wgmma.wait_group.sync.aligned 0;"""
    notes = [f"swizzle {swizzle}", f"turned {turned}" * any(turned), "A in registers" * in_registers]
    notes += [f"sparse {selector}" * is_sparse, "cleared" * (not keeps), "negated" * (sign < 0)]
    for is_exact, suffix, tolerance in _ways(result, a):
        given = [*_registers(result, count, 0, is_exact), *_registers(a, 4, 1, is_exact), _metadata(a)]
        tile = np.concatenate([_words(each, _SECOND // 4, at + 2, is_exact) for at, each in enumerate((a, b))])
        name = f"wgmma {shape}.{types}, {', '.join(filter(None, notes))}{suffix}"
        results = ["f16x2" if result == "f16" else result] * count
        yield Probe(name, body, given, results, tile, tile=True, tolerance=tolerance)


def _selectors(k, name):
    """How many threads of each four can give the metadata."""
    return range(4 // max(1, k * min(max(_bits(name), 4), 32) // (128 if _bits(name) <= 8 else 256)))


def _moves():
    rows = np.random.RandomState(0).permutation(256)[:THREADS].astype("u4") * 16
    for count, turned in itertools.product((1, 2, 4), ("", ".trans")):
        form, start = f"sync.aligned.m8n8.x{count}{turned}.shared.b16", "add.u32 %w0, %tile, %a0;"
        body = f"{start} ldmatrix.{form} {names('r', 0, count)}, [%w0];"
        yield Probe(f"ldmatrix.x{count}{turned}", body, [rows], ["u32"] * count, random_bytes(0, 4096), True)
        body, given = f"{start} stmatrix.{form} [%w0], {names('a', 1, count)};", _registers("u32", count, 1, True)
        yield Probe(f"stmatrix.x{count}{turned}", body, [rows, *given], [], random_bytes(0, 4096), True, "tile")


def probes():
    yield from _moves()
    for form in (each for pattern in DENSE.split() for each in spellings(pattern)):
        yield from _of_a_warp(form)
    for form in (each for pattern in SPARSE.split() for each in spellings(pattern)):
        for selector in _selectors(int(form.split(".")[0].partition("k")[2]), form.split(".")[2]):
            yield from _of_a_warp(form, selector)
    for types in GROUPED.split():
        factor = types.split(".")[1]
        for swizzle in range(4):
            yield from _of_a_group(types, 24, swizzle)
            yield from _of_a_group(types, 16, swizzle, selector=0) if swizzle != 1 else ()
        yield from _of_a_group(types, 64, 3, in_registers=True, keeps=0, sign=1 if factor == "s8" else -1)
        yield from _of_a_group(types, 8, 3, in_registers=True, selector=int(_bits(factor) > 8))
    for swizzle, turned in itertools.product(range(4), ((0, 1), (1, 0))):
        yield from _of_a_group("f32.f16.f16", 64, swizzle, turned=turned)
    yield from _of_a_group("f32.bf16.bf16", 128, 3, turned=(1, 1))
    yield from _of_a_group("f32.f16.f16", 64, 3, turned=(1, 1), selector=1)
