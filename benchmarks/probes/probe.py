"""A probe, the kernel round it, and when two of its outcomes agree."""

import hashlib
import itertools
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import ml_dtypes
import numpy as np

FLOATS = {"f16": "float16", "bf16": "bfloat16", "f32": "float32", "tf32": "float32", "f64": "float64"}
FLOATS |= {"e4m3": "float8_e4m3fn", "e5m2": "float8_e5m2"}


def spellings(pattern):
    """What a shell makes of braces."""
    parts = [each.split(",") if at % 2 else [each] for at, each in enumerate(re.split(r"[{}]", pattern))]
    return ["".join(each) for each in itertools.product(*parts)]


def element(name):
    """The dtype of one of PTX's types, or of each half of it."""
    name = name.partition("x")[0]
    if name in FLOATS:
        return np.dtype(getattr(ml_dtypes, FLOATS[name], FLOATS[name]))
    return np.dtype("?" if name == "pred" else f"{'i' if name[0] == 's' else 'u'}{int(name[1:]) // 8}")


def size_of(name):
    return element(name).itemsize << ("x2" in name)


def narrowed(values, dtype):
    """The releases of ml_dtypes agree only on how to round a float32."""
    return (values if dtype.isbuiltin == 1 else values.astype("f4")).astype(dtype)


def random_bytes(seed, count, dtype="u1"):
    return np.frombuffer(np.random.RandomState(seed).bytes(count * np.dtype(dtype).itemsize), dtype)


def names(prefix, first, count):
    """A vector of registers."""
    return "{" + ", ".join(f"%{prefix}{at}" for at in range(first, first + count)) + "}"


@dataclass(frozen=True)
class Probe:
    """`body` finds its operands in %a0, %a1 and so on, and leaves its results in %r0 and so on.

    %memory is the address of `memory`. With `tile`, each block has a copy of it in shared memory at %tile. The
    registers %p, %w0 to %w3 and %d0 to %d3 are free, and %t is the thread's number in the grid.
    """

    name: str
    body: str
    operands: Sequence[np.ndarray] = ()  # each with a value for every thread
    results: Sequence[str] = ()  # their types
    memory: np.ndarray | None = None
    tile: bool = False
    shows: str | None = None  # `memory` or `tile`, if that is a result too
    block: tuple[int, int, int] = (128, 1, 1)
    blocks: int = 1
    cluster: int = 1
    tensor_map: dict | None = None  # of `memory`, as the fields of the simulator's; its address is in %map
    tolerance: tuple[float, float] | None = None  # relative and absolute, where the ISA does not fix the result
    defined: Callable[[], np.ndarray] | None = None  # the threads for whose operands the ISA says anything

    @property
    def threads(self):
        return self.blocks * int(np.prod(self.block))

    def buffers(self):
        """The bytes behind the kernel's pointers. An operand or a result takes eight."""
        given = [each.view(f"u{each.itemsize}").astype("u8") for each in self.operands]
        memory = np.zeros(0, "u1") if self.memory is None else self.memory.view("u1").ravel()
        sizes = 8 * self.threads * len(self.results), self.blocks * len(memory) * self.tile
        made = np.array(given, "u8").view("u1").ravel(), memory, *(np.zeros(each, "u1") for each in sizes)
        return [np.pad(each, (0, 16)) for each in made]

    def outcome(self, buffers):
        """From those bytes after the launch."""
        _, memory, results, tiles = (each[:-16] for each in buffers)
        kept = slice(None) if self.defined is None else self.defined()
        slots = results.reshape(-1, self.threads, 8)[:, kept]
        found = [own[:, : size_of(e)].copy().view(element(e)) for own, e in zip(slots, self.results, strict=True)]
        return found + ([{"memory": memory, "tile": tiles}[self.shows].view(self.memory.dtype)] if self.shows else [])

    def ptx(self, arch):
        size, widths = self.memory.nbytes if self.tile else 0, [each.itemsize for each in self.operands]
        lines = ["mov.u32 %t, %tid.z; mov.u32 %w0, %tid.y; mov.u32 %w1, %tid.x; mov.u32 %w2, %ctaid.x;"]
        lines += [f"mad.lo.u32 %t, %t, {self.block[1]}, %w0; mad.lo.u32 %own, %t, {self.block[0]}, %w1;"]
        lines += [f"mad.lo.u32 %t, %w2, {self.threads // self.blocks}, %own;"]
        lines += [f"ld.param.u64 %{each}, [{each}_];" for each in ("given", "memory", "results", "tiles")]
        lines += [f"mad.wide.u32 %{each}, %t, 8, %{each};" for each in ("given", "results")]
        lines += ["mov.u64 %map, map_; cvta.param.u64 %map, %map;"] * bool(self.tensor_map)
        for at, (each, width) in enumerate(zip(self.operands, widths, strict=True)):
            place = f"[%given+{8 * at * self.threads}]"
            if each.dtype == bool:
                lines += [f".reg .pred %a{at}; ld.global.b32 %w0, {place}; setp.ne.u32 %a{at}, %w0, 0;"]
            else:
                lines += [f".reg .b{max(16, 8 * width)} %a{at}; ld.global.b{max(16, 8 * width)} %a{at}, {place};"]
        kinds = ["pred" if each == "pred" else f"b{max(16, 8 * size_of(each))}" for each in self.results]
        lines += [f".reg .{each} %r{at};" for at, each in enumerate(kinds)]
        if size:
            lines += [f".shared .align 1024 .b8 tile_[{size}]; .shared .align 8 .b64 barrier_;"]
            lines += ["mov.u32 %tile, tile_; mov.u32 %barrier, barrier_;"]
            lines += [self._each_word("%memory", "ld.global.b32 %w1, [%d0]; st.shared.b32 [%w2], %w1;")]
            lines += ["fence.proxy.async;" * ("async" in self.body and "cp.async.c" not in self.body), "bar.sync 0;"]
        lines += [self.body]
        for at, each in enumerate(kinds):
            place = f"[%results+{8 * at * self.threads}]"
            as_word = f"selp.u32 %w0, 1, 0, %r{at}; st.global.b32 {place}, %w0;"
            lines += [as_word if each == "pred" else f"st.global.{each} {place}, %r{at};"]
        if self.shows == "tile":
            lines += [f"bar.sync 0; mov.u32 %w0, %ctaid.x; mad.wide.u32 %tiles, %w0, {size}, %tiles;"]
            lines += [self._each_word("%tiles", "ld.shared.b32 %w1, [%w2]; st.global.b32 [%d0], %w1;")]
        pointers = ", ".join(f".param .u64 {each}_" for each in ("given", "memory", "results", "tiles"))
        head = [".version 8.8", f".target {arch}", ".address_size 64"]
        head += [f".visible .entry probe({pointers}, .param .align 64 .b8 map_[128])"]
        head += [f".reqnctapercluster {self.cluster}, 1, 1"] * (self.cluster > 1)
        head += ["{ .reg .b32 %t, %own, %tile, %barrier, %w<4>; .reg .pred %p;"]
        head += [".reg .b64 %given, %memory, %results, %tiles, %map, %d<4>;"]
        return "\n".join([*head, *lines, "ret; }", ""])

    def _each_word(self, pointer, move):
        """A loop over the tile, whose words are at %w2 in shared memory and at %d0 in global memory."""
        return f"""{{ mov.u32 %w0, %own;
            again: mad.wide.u32 %d0, %w0, 4, {pointer}; mad.lo.u32 %w2, %w0, 4, %tile; {move}
            add.u32 %w0, %w0, {self.threads // self.blocks}; setp.lt.u32 %p, %w0, {self.memory.nbytes // 4};
            @%p bra again; }}"""

    def differences(self, ours, theirs):
        """For each array of two outcomes: where they disagree."""
        with np.errstate(all="ignore"):
            if not self.tolerance:
                return [_bits(a) != _bits(b) for a, b in zip(ours, theirs, strict=True)]
            pairs = ((a.astype("f8"), b.astype("f8")) for a, b in zip(ours, theirs, strict=True))
            return [~np.isclose(a, b, *self.tolerance, equal_nan=True) for a, b in pairs]


def _bits(values):
    """Any NaN stands for any other."""
    raw = values.view(f"u{values.itemsize}")
    with np.errstate(invalid="ignore"):
        return np.where(values != values, ~raw.dtype.type(0), raw)


def digest(outcome):
    return hashlib.sha256(b"".join(_bits(each).tobytes() for each in outcome)).hexdigest()[:8]
