"""What users of `tilelang.tools.lower_trace` rely on."""

import re

from tiletools import trace


def test_each_pass_has_its_two_files_where_tilelangs_tracer_puts_them(script, in_process, tmp_path):
    path = script("""
        from tilelang.tools import lower_trace as peer
        from tiletools import trace
        for tool, folder in ((peer, "theirs"), (trace, "ours")):
            tool.enable(mode="terminal", trace_dir=folder)
            result = [lower(make(step=step)) for step in (1, 2)[: 1 + (tool is trace)]]
            tool.disable()
    """)
    sources = in_process(path).unwrap()
    (theirs,), ours = (sorted((tmp_path / each / "script/.run_records").iterdir()) for each in ("theirs", "ours"))

    def names(run):  # passes that are written in Python have better names here
        found = (str(each.relative_to(run)) for each in run.glob("*/*"))
        return sorted(re.sub(r"(/\d+)_(?!LowerTileOp|codegen).*(_before|_after)", r"\1\2", each) for each in found)

    assert names(theirs) == names(ours[0]) == names(ours[1])
    for run, source in zip(ours, sources, strict=True):
        before, after = (next(run.glob(f"pipeline_cuda/*_ThreadSync_{side}.tir")) for side in ("before", "after"))
        assert "@T.prim_func" in before.read_text() and "@T.prim_func" in after.read_text()
        assert next(run.glob("codegen/*_codegen_device_after.cpp")).read_text().strip() == source.strip()


def test_records_have_the_texts_the_nesting_and_the_failure(script, in_process):
    path = script("""
        import contextlib
        from tiletools import trace

        @tvm.transform.module_pass(opt_level=0, name="Broken")
        def broken(module, context):
            raise ValueError("no good")

        with trace.tracing() as traced:
            lower(make())
            whole = traced.records
            context = tvm.transform.PassContext(instruments=[trace.create_pass_instrument()])
            with contextlib.suppress(ValueError), context:
                tvm.transform.Sequential([broken], name="Both")(tvm.IRModule({"main": make()}))
        result = whole, traced.records[len(whole):]
    """)
    whole, (outer, inner) = in_process(path).unwrap()
    assert [each.index for each in whole] == list(range(len(whole)))
    (sync,) = (each for each in whole if each.name == "ThreadSync" and each.changed)
    assert (sync.phase, sync.status, sync.add_lines, sync.del_lines) == ("pipeline_cuda", trace.STATUS_COMPLETED, 1, 0)
    assert ("storage_sync" in sync.before_text, "storage_sync" in sync.after_text) == (False, True)
    assert (whole[-1].name, whole[-1].status) == ("codegen_device", trace.STATUS_CODEGEN)
    assert (inner.name, inner.depth, inner.parent_index, outer.parent_index) == ("Broken", 1, 0, None)
    assert (inner.status, inner.phase, inner.error_msg) == (trace.STATUS_FAILED, "unscoped", "no good")


def test_an_instrument_for_a_context_of_ones_own(script, in_process, read_trace):
    path = script("""
        from tiletools import trace
        simplify, module = tilelang.transform.Simplify(), tvm.IRModule({"main": make()})
        instrument = trace.create_pass_instrument()
        with tvm.transform.PassContext(instruments=[instrument]):
            simplify(module)  # no trace is open
        trace.enable()
        with tvm.transform.PassContext(instruments=[instrument]), tvm.target.Target(TARGET) as target:
            simplify(simplify(module))
            trace.reset()
            simplify(module)
            tilelang.lower(make(), target=target)
        lower(make())
    """)
    in_process(path).unwrap()
    twice, once, inside, outside = ([step.name for step in kernel.steps] for kernel in read_trace().kernels)
    assert (twice, once, inside) == (["Simplify"] * 2, ["Simplify"], outside)
    assert {kernel.status for kernel in read_trace().kernels} == {"done"}
