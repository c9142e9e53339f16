"""CUDA, PTX and SASS from any script, with no GPU. The functions here take what TileLang's own tool takes."""

from typing import TYPE_CHECKING

from tiletools.core.exports import lazy_exports

if TYPE_CHECKING:
    from tiletools.compile_only.command import cli_main
    from tiletools.compile_only.example_module import discover_prim_func, load_example
    from tiletools.compile_only.kernel_source import compile_kernel_source
    from tiletools.compile_only.target_flag import DEFAULT_TARGET, cuda_codegen_available, resolve_target

__all__ = [
    "DEFAULT_TARGET",
    "cli_main",
    "compile_kernel_source",
    "cuda_codegen_available",
    "discover_prim_func",
    "load_example",
    "resolve_target",
]
__getattr__ = lazy_exports(
    __name__,
    {
        "cli_main": "command",
        "compile_kernel_source": "kernel_source",
        **dict.fromkeys(("discover_prim_func", "load_example"), "example_module"),
        **dict.fromkeys(("DEFAULT_TARGET", "cuda_codegen_available", "resolve_target"), "target_flag"),
    },
)
