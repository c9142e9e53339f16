"""Instructions between threads: exchanges in a warp, barriers, loads, stores, atomics and special registers."""

import numpy as np

from probes.operands import BLOCKS, COUNT, operand
from probes.probe import Probe, element, names, random_bytes, size_of, spellings

# Each leaves the mask of the lane's peers in %w3.
COMPANIES = {
    "all": "mov.u32 %w3, -1;",
    "two parts": "mov.u32 %w3, %laneid; setp.lt.u32 %p, %w3, 12; selp.u32 %w3, 0xfff, 0xfffff000, %p;",
}
ATOMICS = """{add,min,max}.{u32,s32,u64} {min,max}.s64 {and,or,xor,exch}.{b32,b64} {inc,dec}.u32 add.{f32,f64}
    add.noftz.{f16,f16x2,bf16,bf16x2} cas.{b16,b32,b64}"""
VECTOR_ATOMICS = "add.{v2,v4}.f32 {add,min,max}.noftz.{v2,v4,v8}.{f16,bf16} add.noftz.{v2,v4}.{f16x2,bf16x2}"
SPECIAL = "{tid,ntid,ctaid,nctaid}.{x,y,z} laneid lanemask_{eq,lt,le,gt,ge} dynamic_smem_size"
OF_CLUSTERS = "{cluster_ctaid,cluster_nctaid,clusterid,nclusterid}.{x,y} cluster_{ctarank,nctarank}"
HINTS = "prefetch.global.L2 [%memory]; fence.acq_rel.gpu; membar.cta; nanosleep.u32 10; pmevent 1;"


def _all(patterns):
    return [each for pattern in patterns.split() for each in spellings(pattern)]


def _exchanges():
    word, few = operand("u32", 0), (random_bytes(1, COUNT) % np.repeat(np.arange(COUNT // 32) % 4 + 1, 32)).astype("u4")
    votes = (few == 0) ^ (np.arange(COUNT) // 128 % 2 == 1)
    for mode in ("up", "down", "bfly", "idx"):
        given = [random_bytes(2, COUNT, "u4"), operand("u32", 2), random_bytes(3, COUNT, "u4") & 0x1F1F]
        yield Probe(
            f"shfl.{mode}", f"shfl.sync.{mode}.b32 %r0|%r1, %a0, %a1, %a2, -1;", given, ["u32", "pred"], blocks=BLOCKS
        )
    rows = [(f"vote.sync.{each}.pred %r0", votes, "pred") for each in ("all", "any", "uni")]
    rows += [("vote.sync.ballot.b32 %r0", votes, "u32"), ("match.any.sync.b32 %r0", few, "u32")]
    rows += [("match.all.sync.b32 %r0|%r1", few, "u32 pred"), ("match.any.sync.b64 %r0", few.astype("u8") << 40, "u32")]
    rows += [(f"redux.sync.{each} %r0", word, "u32") for each in _all("{add,min,max}.{u32,s32} {and,or,xor}.b32")]
    for company, start in COMPANIES.items():
        for head, given, results in rows:
            body = f"{start} bar.warp.sync %w3; {head}, %a0, %w3;"
            yield Probe(f"{head.split()[0]}, {company}", body, [given], results.split(), blocks=BLOCKS)
        yield Probe(f"elect.sync, {company}", f"{start} elect.sync %r0|%r1, %w3;", [], ["u32", "pred"])
    yield Probe("activemask", "activemask.b32 %r0;", [], ["u32"], block=(40, 1, 1))
    for each, result in (("popc.u32", "u32"), ("and.pred", "pred"), ("or.pred", "pred")):
        given = [np.where(np.arange(COUNT) < 1024, np.arange(COUNT) < 512, votes)]
        yield Probe(f"bar.red.{each}", f"bar.red.{each} %r0, 1, %a0;", given, [result], blocks=BLOCKS)
    body = """mad.lo.u32 %w0, %own, 4, %tile; mov.u32 %r0, 0; setp.lt.u32 %p, %own, 64; @%p bra reader;
        st.shared.b32 [%w0], %a0; bar.arrive 3, 128; bra over;
        reader: barrier.sync 3, 128; ld.shared.b32 %r0, [%w0+256]; over:"""
    yield Probe("bar.arrive", body, [word], ["u32"], random_bytes(0, 512), tile=True, blocks=BLOCKS)


def _accesses():
    data = random_bytes(4, 4096)
    places = {"global": "mad.wide.u32 %d0, %own, 32, %memory;", "shared": "mad.lo.u32 %w0, %own, 32, %tile;"}
    places["shared"] += " cvt.u64.u32 %d0, %w0;"
    places["generic"] = f"{places['shared']} cvta.shared.u64 %d0, %d0;"
    for space, start in places.items():
        for each in _all("{s8,u8,s16,u16,s32,f32,b64} v2.{u8,s16,b32,b64} v4.{s8,u16,b32}"):
            count, opcode = int(each[1]) if each[0] == "v" else 1, f"{space}.{each}".removeprefix("generic.")
            wide = "b64" if (each[-2:] in ("64", "32") and each[-3] == "s") or each.endswith("64") else "b32"
            vector = names("r", 0, count) if count > 1 else "%r0"
            body = f"{start} ld.{opcode} {vector}, [%d0]; st.{opcode} [%d0+16], {vector};"
            shows = "memory" if space == "global" else "tile"
            yield Probe(f"ld and st.{opcode}", body, [], [wide] * count, data, space != "global", shows)
    body = """.local .align 16 .b8 own_[16]; mov.u64 %d0, own_; st.local.v2.b64 [%d0], {%a0, %a1};
        and.b64 %d1, %a1, 12; add.u64 %d0, %d0, %d1; ld.local.b32 %r0, [%d0]; cvta.local.u64 %d0, %d0;
        isspacep.local %r1, %d0; isspacep.shared %r2, %d0; isspacep.global %r3, %memory;
        cvta.to.global.u64 %d1, %memory; ld.global.nc.b32 %r4, [%d1]; ldu.global.b32 %r5, [%d1+4];"""
    results = ["u32", "pred", "pred", "pred", "u32", "u32"]
    yield Probe("ld.local", body, [operand("u64", 0), operand("u64", 2)], results, data, blocks=BLOCKS)
    yield Probe("hints", f"{HINTS} ld.global.b32 %r0, [%memory];", [], ["u32"], data)


def _atomics():
    for each in _all(ATOMICS):
        name = each.rpartition(".")[2]
        given, bits = [operand(name, at) for at in range(2 + each.startswith("cas"))], 8 * size_of(name)
        rest = ", ".join(f"%a{at}" for at in range(1, len(given)))
        shared = "mad.lo.u32 %w0, %own, 8, %tile; cvt.u64.u32 %d0, %w0;"
        for space, start in (("global", "mov.u64 %d0, %results;"), ("shared", shared)):
            twice = "" if each.startswith(("exch", "cas")) else f"red.{space}.{each} [%d0], {rest};"
            body = f"""{start} st.{space}.b{bits} [%d0], %a0; atom.{space}.{each} %r0, [%d0], {rest};
                ld.volatile.{space}.b{bits} %r1, [%d0]; {twice} ld.volatile.{space}.b{bits} %r2, [%d0];"""
            yield Probe(f"atom.{space}.{each}", body, given, [name] * 3, random_bytes(0, 1024), True, blocks=BLOCKS)
    for each in _all(VECTOR_ATOMICS):
        *_, count, name = each.split(".")
        count = int(count[1:])
        memory = np.repeat(operand(name, 0), count).view(element(name))
        body = f"""mad.wide.u32 %d0, %t, {count * size_of(name)}, %memory;
            atom.global.{each} {names("r", 0, count)}, [%d0], {names("a", 0, count)};"""
        given = [operand(name, at + 1) for at in range(count)]
        yield Probe(f"atom.{each}", body, given, [name] * count, memory, shows="memory", blocks=BLOCKS)
    body = "and.b32 %w0, %a0, 7; mad.wide.u32 %d0, %w0, 4, %memory; red.global.add.u32 [%d0], %a0;"
    yield Probe("red, contended", body, [operand("u32", 0)], [], random_bytes(0, 32), shows="memory", blocks=BLOCKS)


def probes():
    yield from (*_exchanges(), *_accesses(), *_atomics())
    for patterns, cluster in ((SPECIAL, 1), (OF_CLUSTERS, 2)):
        for each in _all(patterns):
            yield Probe(f"%{each}", f"mov.u32 %r0, %{each};", [], ["u32"], block=(10, 3, 2), blocks=6, cluster=cluster)
