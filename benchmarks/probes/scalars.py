"""Instructions that each thread runs on its own registers."""

import numpy as np

from probes.operands import BLOCKS, operand
from probes.probe import Probe, element, size_of, spellings

INTEGERS, BITS, HALVES = "{s16,u16,s32,u32,s64,u64}", "{b16,b32,b64}", "{f16,f16x2,bf16,bf16x2}"
MODES, WHOLE, ORDERS = "{rn,rz,rm,rp}", "{rni,rzi,rmi,rpi}", "{eq,ne,lt,le,gt,ge,equ,neu,ltu,leu,gtu,geu,num,nan}"

# By the types of the result and the operands. T is the opcode's last type, S the one before, and W twice as wide as T.
EXACT = {
    "T T": f"""{{abs,neg}}.{{s16,s32,s64,f32,ftz.f32,f64,f16,ftz.f16,f16x2,bf16,bf16x2}} {{not,cnot}}.{BITS} not.pred
        brev.{{b32,b64}} {{sqrt,rcp}}.{MODES}{{,.ftz}}.f32 {{sqrt,rcp}}.rn.f64 mov.{{b16,f32,b64,pred}}""",
    "T T T": f"""{{add,sub,mul.lo,mul.hi,min,max,div,rem}}.{INTEGERS} {{and,or,xor}}.{{b16,b32,b64,pred}}
        {{add,sub,mul}}{{,.rz,.rm,.rp}}{{,.ftz,.sat}}.f32 {{add,sub,mul}}.{{f64,f16,ftz.f16,sat.f16,f16x2,bf16,bf16x2}}
        div.{MODES}{{,.ftz}}.f32 div.rn.f64 copysign.{{f32,f64}} {{min,max}}.{{f64,ftz.f32,ftz.f16}}
        {{min,max}}{{,.NaN}}.{{f32,f16,f16x2,bf16,bf16x2}}""",
    "T T T T": f"""mad.{{lo,hi}}.{INTEGERS} fma.{MODES}{{,.ftz,.sat}}.f32 mad.rn.f32 fma.rn.f64
        fma.rn{{,.relu}}.{HALVES} fma.rn.{{ftz,sat}}.f16 lop3.b32""",
    "W T T": "mul.wide.{s16,u16,s32,u32}",
    "W T T W": "mad.wide.{s16,u16,s32,u32}",
    "T T u32": f"shl.{BITS} shr.{INTEGERS}",
    "T T T u32": "shf.{l,r}.{clamp,wrap}.b32 prmt.b32",
    "T T u8 u8": "bfe.{s32,u32,s64,u64}",
    "T T T u8 u8": "bfi.{b32,b64}",
    "u32 T": "{popc,clz}.{b32,b64} bfind{,.shiftamt}.{s32,u32,s64,u64}",
    "u32 u32 u32 u32": "{dp4a,dp2a.lo,dp2a.hi}.{s32,u32}.{s32,u32}",
    "T T T pred": "selp.{b16,f32,u64}",
    "pred T": "testp.{finite,infinite,number,notanumber}.{f32,f64}",
    "pred T T": f"""setp.{{eq,ne,lt,le,gt,ge}}.{{s16,u32,s32,s64}} setp.{{lo,ls,hi,hs}}.u64
        setp.{ORDERS}.{{f32,f16}} setp.{{lt,neu}}.{{ftz.f32,ftz.f16,f64,bf16}}""",
    "pred T T pred": "setp.lt.{and,or,xor}.{s32,f32}",
    "S T T": """set.{lt,neu}.{u32,s32,f32}.{f32,f64} set.ge.{u32,f32}.s32 set.gt.{f16,bf16,u16}.f16
        set.eq.{u32,f16x2}.f16x2 set.le.{u32,bf16x2}.bf16x2""",
    "S T": f"""cvt.{{s8,u8,s16,u16,s32,u32,s64,u64}}.{{s8,u8,s16,u32,s32,u64}}
        cvt.sat.{{s8,u8,s16,u16,u32}}.{{s32,s64,u64}}
        cvt.sat.{{s32,s64}}.u64 cvt.sat.u64.s32 cvt.{MODES}.{{f16,bf16,f32,f64}}.{{s32,u32,s64,u64}}
        cvt.rn.{{f16,f32}}.{{s8,u8,s16,u16}} cvt.{WHOLE}.{{s16,s32,u32,s64,u64}}.{{f16,bf16,f32,f64}}
        cvt.rzi.{{s8,u8,u16}}.{{f16,f32,f64}} cvt.{WHOLE}.ftz.{{s32,f32}}.f32
        cvt.{WHOLE}.{{f16.f16,bf16.bf16,f32.f32,f64.f64}} cvt.{MODES}.{{f16,bf16}}.{{f32,f64}}
        cvt.{MODES}{{,.ftz}}.f32.f64
        cvt.{{f32,f64}}.{{f16,bf16}} cvt{{,.ftz}}.f64.f32 cvt.{{ftz,sat}}.f32.f32 cvt.rn.{{f16.bf16,bf16.f16}}
        cvt.{{rn,rz}}.{{relu,satfinite}}.{{f16,bf16}}.f32 cvt.rn.{{ftz,sat}}.f16.f32 cvt.{{rn,rz,rna,rn.relu}}.tf32.f32
        cvt.rna.satfinite.tf32.f32 cvt.rn.satfinite{{,.relu}}.{{e4m3x2,e5m2x2}}.f16x2
        cvt.rn{{,.relu}}.f16x2.{{e4m3x2,e5m2x2}}""",
    "S T T ": """cvt.{rn,rz}{,.relu,.satfinite}.{f16x2,bf16x2}.f32 cvt.rn.satfinite{,.relu}.{e4m3x2,e5m2x2}.f32""",
}
# The ISA bounds the error of these: relative, absolute, and the largest size of an operand for which that holds.
APPROXIMATE = {
    "{rcp,sqrt,rsqrt,ex2}.approx{,.ftz}.f32": (2**-21, 2**-140, np.inf),
    "div.{approx,full}{,.ftz}.f32": (2**-21, 2**-126, 2.0**126),
    "lg2.approx{,.ftz}.f32": (2**-21, 2**-21, np.inf),
    "{sin,cos}.approx{,.ftz}.f32": (0, 2**-20, 2 * np.pi),
    "tanh.approx.f32": (2**-10, 0, np.inf),
    "{tanh,ex2}.approx.{f16,f16x2}": (2**-9, 2**-10, np.inf),
    "{tanh.approx,ex2.approx.ftz}.{bf16,bf16x2}": (2**-6, 2**-8, np.inf),
    "{rcp.approx.ftz,rsqrt.approx,rsqrt.approx.ftz}.f64": (2**-18, 2.0**-1021, np.inf),
}
# Those that take more than one line, or have two results
SEQUENCES = {
    "add.cc.T %r0, %a0, %a1; addc.cc.T %r1, %a1, %a2; addc.T %r2, %a0, %a2;": ("T T T", "T T T", "u32 s32 u64"),
    "sub.cc.T %r0, %a0, %a1; subc.cc.T %r1, %a1, %a2; subc.T %r2, %a0, %a2;": ("T T T", "T T T", "u32 s32 u64"),
    "mad.lo.cc.T %r0, %a0, %a1, %a2; madc.hi.cc.T %r1, %a0, %a1, %a2; madc.lo.T %r2, %a0, %a2, %a1;": (
        *("T T T", "T T T", "u32 s32 u64"),
    ),
    "setp.gtu.T %r0|%r1, %a0, %a1;": ("pred pred", "T T", "f32 f16x2 bf16x2"),
    "mov.T {%r0, %r1}, %a0; mov.T %r2, {%r1, %r0};": ("b32 b32 T", "T", "b64"),
    "mov.T {%r0, %r1, %r2, %r3}, %a0; mov.b32 %r4, {%r3, %r1};": ("b16 b16 b16 b16 b32", "T", "b64"),
    "mov.T %r0, %a0; @!%a2 add.T %r0, %a0, %a1;": ("T", "T T pred", "u32"),
    "and.b32 %w0, %a1, 15; mov.T %r0, %a0; more: mad.lo.T %r0, %r0, 3, %w0; sub.s32 %w0, %w0, 1;"
    " setp.gt.s32 %p, %w0, 0; @%p bra more;": ("T", "T T", "u32"),
}


def _plain(opcode, signature, **options):
    *_, before, last = opcode.split(".")
    wide = "W" in signature and f"{last[0]}{16 * size_of(last)}"
    result, *types = ({"T": last, "S": before, "W": wide}.get(each, each) for each in signature.split())
    values = [operand(each, at) for at, each in enumerate(types)]
    if opcode.startswith("bf"):  # a place and a length, in whole registers
        values = [each.astype("u4") if each.itemsize == 1 else each for each in values]
    if opcode.startswith(("div", "rem")) and element(last).kind in "iu":
        options["defined"] = lambda: (values[1] != 0) & ((values[0] != np.iinfo(element(last)).min) | (~values[1] != 0))
    words = ["%r0", *(f"%a{at}" for at in range(len(types))), *["0x6a"] * opcode.startswith("lop3")]
    return Probe(opcode, f"{opcode} {', '.join(words)};", values, [result], blocks=BLOCKS, **options)


def _within(opcode, most):
    def defined():
        values = [operand(opcode.rpartition(".")[2], at) for at in range(1 + opcode.startswith("div"))]
        return ~np.logical_or.reduce([np.abs(each) > most for each in values])

    return defined if most < np.inf else None


def probes():
    for signature, patterns in EXACT.items():
        yield from (_plain(each, signature) for pattern in patterns.split() for each in spellings(pattern))
    for pattern, (relative, absolute, most) in APPROXIMATE.items():
        for each in spellings(pattern):
            signature = "T T T" if each.startswith("div") else "T T"
            yield _plain(each, signature, tolerance=(relative, absolute), defined=_within(each, most))
    for body, (results, given, types) in SEQUENCES.items():
        for name in types.split():
            values = [operand(each, at) for at, each in enumerate(given.replace("T", name).split())]
            text = body.replace(".T", f".{name}")
            yield Probe(text[:40].rstrip(), text, values, results.replace("T", name).split(), blocks=BLOCKS)
