"""The table of ties: all that tiletools takes from TileLang, and every private name that it takes from PyTorch.

Nothing is imported until a row is used. For a new release, tests/core/compatibility names the rows that have moved.
A row's `older` path is for the releases that lack it.
"""

import os

from tiletools.core.compatibility.lazy_name import NOTHING, Tie

# The IR, whose public nodes any tool may read and build
tirx = Tie("tvm.tirx", older=".tir_as_tirx")
arith = Tie("tvm.arith")
IRModule = Tie("tvm.ir:IRModule")
PrimExpr = Tie("tvm.ir:PrimExpr")
Op = Tie("tvm.ir:Op")
load_json = Tie("tvm.ir:load_json")
save_json = Tie("tvm.ir:save_json")
ir_transform = Tie("tvm.tirx.stmt_functor:ir_transform", older=".tir_as_tirx:ir_transform")
post_order_visit = Tie("tvm.tirx.stmt_functor:post_order_visit", older=".tir_as_tirx:stmt_functor.post_order_visit")
substitute = Tie("tvm.tirx.stmt_functor:substitute", older=".tir_as_tirx:stmt_functor.substitute")
undefined_vars = Tie("tvm.tirx.analysis:undefined_vars", older=".tir_as_tirx:analysis.undefined_vars")
structural_equal = Tie("tvm_ffi:structural_equal")
structural_hash = Tie("tvm_ffi:structural_hash")
IRBuilder = Tie("tvm.script.ir_builder:IRBuilder")
Layout = Tie("tilelang.layout:Layout")
Fragment = Tie("tilelang.layout:Fragment")
make_swizzled_layout = Tie("tilelang.layout:make_swizzled_layout")

# Source lines
get_stmt_span = Tie("tilelang.ir:get_stmt_span", older=".builder_spans:get_stmt_span")
set_stmt_span = Tie("tilelang.ir:set_stmt_span", older=".builder_spans:set_stmt_span")
make_span = Tie("tilelang.ir:make_span", older=".builder_spans:make_span")
expression_type_info = Tie("tvm.ir:BaseExpr.__tvm_ffi_type_info__")

# The frontend
tilelang = Tie("tilelang")
language = Tie("tilelang.language")
dtype = Tie("tilelang.language:dtype")
builder_module = Tie("tilelang.language.eager.builder")
Builder = Tie("tilelang.language.eager.builder:Builder")
builder_get = Tie("tilelang.language.eager.builder:Builder.get")
builder_macro_arg = Tie("tilelang.language.eager.builder:Builder.macro_arg")
builder_set_fileline = Tie("tilelang.language.eager.builder:Builder.set_fileline")
builder_statement_frame = Tie("tilelang.language.eager.builder:Builder._current_stmt_frame", older=NOTHING)
macro_call = Tie("tilelang.language.eager.builder:Macro.__call__")
mutate = Tie("tilelang.language.eager.builder:mutate")
macro_template = Tie("tilelang.language.eager.ast:_macro_template", older=NOTHING)
get_ast = Tie("tilelang.language.eager.utils:get_ast")
has_internal_prim_func = Tie("tilelang.language.eager.ast:has_internal_prim_func")

# `jit` and its caches
JITKernel = Tie("tilelang:JITKernel")
compile_and_create_adapter = Tie("tilelang.jit.kernel:JITKernel._compile_and_create_adapter")
get_kernel_source = Tie("tilelang.jit.kernel:JITKernel.get_kernel_source")
JITImpl = Tie("tilelang.jit:JITImpl")
jit_call = Tie("tilelang.jit:JITImpl.__call__")
jit_get_tir = Tie("tilelang.jit:JITImpl.get_tir")
par_compile = Tie("tilelang.jit:par_compile")
par_compile_process = Tie("tilelang.jit:_par_compile_process", older=NOTHING)
get_available_cpu_count = Tie("tilelang.jit:get_available_cpu_count", older=NOTHING)
normalize_output_indices = Tie(
    "tilelang.jit.abi:_normalize_output_indices", older=".backend_contexts:normalize_output_indices"
)
prepare_outputs = Tie(
    "tilelang.jit.abi:prepare_tvm_ffi_callee_allocated_outputs", older=".backend_contexts:prepare_outputs"
)
is_cache_globally_disabled = Tie("tilelang.env:Environment.is_cache_globally_disabled")

# The autotuner
tuner_module = Tie("tilelang.autotuner.tuner")
AutoTuneImpl = Tie("tilelang.autotuner.tuner:AutoTuneImpl")
tuner_run = Tie("tilelang.autotuner.tuner:AutoTuner.run")
tuner_benchmark = Tie(
    "tilelang.autotuner.tuner:AutoTuner._benchmark_target", older="tilelang.autotuner.tuner:run_with_timeout"
)
tuner_prepare_compiling = Tie(
    "tilelang.autotuner.tuner:AutoTuner._prepare_compile_execution", older=".tuner_pool:prepare_compiling"
)
tuner_compile_group = Tie("tilelang.autotuner.tuner:compile_grouped_unit_tvm_ffi", older=NOTHING)
tuner_log_handlers = Tie("tilelang.autotuner.tuner:_init_logger_handlers")
tuner_progress_bar = Tie("tilelang.autotuner.tuner:tqdm")
tuner_result_source = Tie("tilelang.autotuner.tuner:AutotuneResult.libcode")

# Targets and passes
Target = Tie("tvm.target:Target")
register_target_detector = Tie(
    "tilelang.backend.target:register_target_detector", older=".target_registries:register_target_detector"
)
register_target_normalizer = Tie(
    "tilelang.backend.target:register_target_normalizer", older=".target_registries:register_target_normalizer"
)
target_detectors = Tie("tilelang.backend.target:_TARGET_DETECTORS", older=".target_registries:detectors")
target_normalizers = Tie("tilelang.backend.target:_TARGET_NORMALIZERS", older=".target_registries:normalizers")
create_backend_context = Tie(
    "tilelang.backend.module:create_backend_context", older=".backend_contexts:create_backend_context"
)
PassContext = Tie("tvm.ir.transform:PassContext")
pass_call = Tie("tvm.ir.transform:Pass.__call__")
pass_instrument = Tie("tvm.ir.instrument:pass_instrument")
transforms = Tie("tilelang.transform")
normalize_pass_configs = Tie("tilelang.transform.pass_config:normalize_pass_configs")
PassInstrumentationTool = Tie(
    "tilelang.instrumentation:PassInstrumentationTool", older=".pass_instruments:PassInstrumentationTool"
)
register_pass_instrumentation_tool = Tie(
    "tilelang.instrumentation:register_pass_instrumentation_tool",
    older=".pass_instruments:register_pass_instrumentation_tool",
)
compile_pass_instrumentation = Tie(
    "tilelang.instrumentation:compile_pass_instrumentation", older=".pass_instruments:compile_pass_instrumentation"
)
current_compile_pass_instrumentation = Tie(
    "tilelang.instrumentation:current_compile_pass_instrumentation",
    older=".pass_instruments:current_compile_pass_instrumentation",
)
create_pass_instruments = Tie(
    "tilelang.instrumentation:create_pass_instruments", older=".pass_instruments:create_pass_instruments"
)
instrument_current_pass_context = Tie(
    "tilelang.instrumentation:instrument_current_pass_context",
    older=".pass_instruments:instrument_current_pass_context",
)

# Lowering and code generation
lower_with_context = Tie("tilelang.engine.lower:lower_with_context", older=".backend_contexts:lower_with_context")
lower_with_context_impl = Tie(
    "tilelang.engine.lower:_lower_with_context_impl", older=".backend_contexts:lower_with_context_impl"
)
lower_to_host_device_ir = Tie(
    "tilelang.engine.lower:lower_to_host_device_ir",
    older=".backend_contexts:lower_to_host_device_ir",
    since=create_backend_context,
)
host_codegen = Tie(
    "tilelang.engine.lower:host_codegen", older=".backend_contexts:host_codegen", since=create_backend_context
)
device_codegen = Tie(
    "tilelang.engine.lower:device_codegen", older=".backend_contexts:device_codegen", since=create_backend_context
)
device_codegen_without_compile = Tie(
    "tilelang.engine.lower:device_codegen_without_compile",
    older=".backend_contexts:device_codegen_without_compile",
    since=create_backend_context,
)
extract_params = Tie("tilelang.engine.lower:extrac_params")
get_host_mapped_params = Tie("tilelang.engine.host_mapped:get_host_mapped_params", older=NOTHING)
cuda_compiler_module = Tie("tilelang.cuda.backend:_cuda_compiler_module", older=NOTHING)
make_c_module = Tie("tvm.runtime._ffi_api:CSourceModuleCreate")
create_shared = Tie("tvm.contrib.cc:create_shared")
find_include_path = Tie("tvm.libinfo:find_include_path")

# Launchers
TVMFFIKernelAdapter = Tie("tilelang.jit.adapter:TVMFFIKernelAdapter")
CythonKernelAdapter = Tie("tilelang.jit.adapter.cython.adapter:CythonKernelAdapter")
cython_compile = Tie("tilelang.jit.adapter.cython.adapter:LibraryGenerator.compile_lib")
cython_load = Tie("tilelang.jit.adapter.cython.adapter:LibraryGenerator.load_lib")
cython_device_providers = Tie("tilelang.jit.adapter.cython.adapter:_device_providers", older=NOTHING)
cython_host_mapped_pointer = Tie(
    "tilelang.jit.adapter.cython.adapter:CythonKernelAdapter._get_host_mapped_pointer", older=NOTHING
)
TLNVRTCSourceWrapper = Tie("tilelang.jit.adapter.nvrtc.wrapper:TLNVRTCSourceWrapper")
is_nvrtc_available = Tie("tilelang.jit.adapter.nvrtc:is_nvrtc_available")
check_cutedsl_available = Tie("tilelang.jit.adapter.cutedsl.checks:check_cutedsl_available")

# TVM's runtime
get_global_func = Tie("tvm_ffi:get_global_func")
register_global_func = Tie("tvm_ffi:register_global_func")
remove_global_func = Tie("tvm_ffi:remove_global_func")
convert = Tie("tvm_ffi:convert")
from_dlpack = Tie("tvm_ffi:from_dlpack")
load_ffi_module = Tie("tvm_ffi:load_module")
load_runtime_module = Tie("tvm.runtime:load_module")
error_classes = Tie("tvm:error")
InternalError = Tie("tvm.error:InternalError")

# What TileLang asks of a GPU
cuda_device_attribute = Tie("tilelang.carver.arch.driver.cuda_driver:get_device_attribute")
tvm_device_attribute = Tie("tvm.runtime:Device._GetDeviceAttr")
timing_event = Tie("tilelang.utils.device:Event", older=NOTHING)
do_bench_impl = Tie("tilelang.profiler.bench:_do_bench_impl", older=".bench_hook:do_bench_impl")
profiler_inputs = Tie("tilelang.profiler:Profiler._get_inputs")
torch_assert_close = Tie("tilelang.utils.tensor:torch_assert_close")

# What only `older/` takes. The newest release need not have these.
tir = Tie("tvm.tir", optional=True)
Span = Tie("tvm.ir:Span")
SourceName = Tie("tvm.ir:SourceName")
list_global_func_names = Tie("tvm_ffi.registry:list_global_func_names")
determine_target = Tie("tilelang.backend.target:determine_target", older="tilelang.utils.target:determine_target")
do_bench = Tie("tilelang.profiler.bench:do_bench")
lower_for_target = Tie("tilelang.engine.lower:lower")
split_for_target = Tie("tilelang.engine.lower:lower_to_host_device_ir", optional=True)
default_host = Tie("tilelang.engine.lower:canon_target_host", optional=True)
host_codegen_for_target = Tie("tilelang.engine.lower:host_codegen")
device_codegen_for_target = Tie("tilelang.engine.lower:device_codegen")
device_source_for_target = Tie("tilelang.engine.lower:device_codegen_without_compile")

# PyTorch's private names
DisableTorchFunction = Tie("torch._C:DisableTorchFunction")
DisableTorchDispatch = Tie("torch._C:_DisableTorchDispatch")
DispatchKey = Tie("torch._C:DispatchKey")
DispatchKeySet = Tie("torch._C:DispatchKeySet")
has_storage = Tie("torch._C:_has_storage")
parse_to = Tie("torch._C:_nn._parse_to")
TorchDispatchMode = Tie("torch.utils._python_dispatch:TorchDispatchMode")
device_constructors = Tie("torch.utils._device:_device_constructors")
default_device = Tie("torch.utils._device:CURRENT_DEVICE")
engine_run_backward = Tie("torch.autograd:_engine_run_backward")
get_restore_location = Tie("torch.serialization:_get_restore_location")
storage_packages = Tie("torch.serialization:_package_registry")
FakeStore = Tie("torch.testing._internal.distributed.fake_pg:FakeStore", optional=True)
python_shape_functions = Tie("torch._meta_registrations:_meta_lib_dont_use_me_use_register_meta", optional=True)
checkpoint_checks = Tie("torch.utils.checkpoint:_allowed_determinism_checks_to_fns", optional=True)
current_device_index = Tie("torch._C:_cuda_getDevice", optional=True)
current_raw_stream = Tie("torch._C:_cuda_getCurrentRawStream", optional=True)
set_sdp_use_math = Tie("torch._C:_set_sdp_use_math")
set_sdp_use_flash = Tie("torch._C:_set_sdp_use_flash")

# The modules that copy a name from another when they are imported, and so need its patch too
COPIES = {
    "IS_CUDA": ("tilelang.utils.device", "tilelang.profiler.bench", "tilelang.profiler.torch_bench"),
    "torch_assert_close": ("tilelang.utils.tensor", "tilelang.utils", "tilelang.profiler", "tilelang.testing"),
}

# The libraries whose functions TileLang's own modules import by name
LIBRARIES_USED = (
    "typing_extensions",
    "tqdm",
    "cloudpickle",
    "numpy",
    "psutil",
    "ml_dtypes",
    "packaging",
    "pytest",
    "z3",
)

# Folders of TileLang, by which a traceback tells how far a kernel has got
LANGUAGE_FOLDER = os.path.join("tilelang", "language", "")
BUILDER_FOLDER = os.path.join(LANGUAGE_FOLDER, "eager", "")
JIT_FOLDER = os.path.join("tilelang", "jit", "")
COMPARING_FILES = ("/torch/testing/", "/numpy/testing/", "/tilelang/utils/tensor.py", "/tilelang/profiler/")

# The module by which a script is known to use TileLang's own marks. We never import it.
IKET_MODULE = "tilelang.tools.cuda.iket"

# The global functions through which the code generators call Python
COMPILE_CALLBACK = "tilelang_callback_cuda_compile"
POSTPROCESSING_CALLBACK = "tilelang_callback_{}_postproc"  # with a kind of source, such as `cuda`

# A pass that only a build with CUDA has, under its names in the supported releases
A_PASS_OF_CUDA = ("tl.cuda.transform.InjectFenceProxy", "tl.transform.InjectFenceProxy")

# The variables that TileLang sets to its own folders when it is imported
FOLDER_VARIABLES = ("TVM_LIBRARY_PATH", "TVM_IMPORT_PYTHON_PATH", "TL_CUTLASS_PATH", "TL_TEMPLATE_PATH")
