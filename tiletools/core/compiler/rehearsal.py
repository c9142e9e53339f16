"""Small kernels that a fork server lowers, so that no worker is the first to."""

from __future__ import annotations

from tiletools.core.compatibility import ties
from tiletools.core.compiler.lowering import lower, require_features
from tiletools.core.cuda import toolchain
from tiletools.core.cuda.source_map import MappedText
from tiletools.core.model.kernel import Boxed, Kernel


def rehearse(arch: str, *, with_gemm: bool = True) -> MappedText:
    """The first GEMM and the first reduction of a process load more of TileLang, and fill its caches."""
    T = ties.language.resolve()

    def sample() -> None:
        with T.Kernel(1):
            tile, total = T.alloc_shared((64, 16), "float16"), T.alloc_fragment((64, 64), "float32")
            T.clear(tile)
            T.gemm(tile, tile, total, transpose_B=True, clear_accum=True)
            T.reduce_sum(total, T.alloc_fragment((64,), "float32"))

    def reduction() -> None:
        with T.Kernel(1):
            T.reduce_sum(T.alloc_shared((1, 1), "float32"), T.alloc_shared((1,), "float32"))

    kernel = Kernel("sample", Boxed(T.prim_func(sample if with_gemm else reduction)), {"kind": "cuda", "arch": arch})
    cuda = lower(kernel, host=True).cuda
    require_features(kernel)
    return cuda


def want_usual_headers() -> None:
    """In a lasting server: have the headers precompiled that most kernels need, on each of the usual archs."""
    for arch, with_gemm in (("sm_90a", False), ("sm_80", False), ("sm_100a", False), ("sm_90a", True)):
        toolchain.want_header(rehearse(arch, with_gemm=with_gemm), arch, {})
