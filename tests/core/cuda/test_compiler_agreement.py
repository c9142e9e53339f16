import pytest

from tiletools.core.cuda.compiler_agreement import outline_of

CUDA = """\
__device__ float own(float x) { constexpr float gamma = 2; return x * gamma; }
extern "C" __global__ void __launch_bounds__(128, 1) scale_kernel(float* A, int n) {
  float total[4];
  for (int i_1 = 0; i_1 < 4; ++i_1) {
    total[i_1] = A[((i_1 * 128) + ((int)threadIdx.x))] * 0x1.4p+1f/*2.500000e+00*/;
    A[((i_1 * 128) + ((int)threadIdx.x))] = pow(total[i_1], n) + exp(2.0f);
  }
}
"""


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("128", "256"),
        ("0x1.4p+1f/*2.500000e+00*/", "0x1.0c6f7ap-20f/*1.000000e-06*/"),
        ("i_1", "i_2"),
        ("((i_1 * 128) + ((int)threadIdx.x))", "((((int)threadIdx.x) * 4) + i_1)"),
    ],
)
def test_numbers_and_indices_do_not_count(old, new):
    assert outline_of(CUDA.replace(old, new)) == outline_of(CUDA) and old in CUDA


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("{ constexpr float gamma = 2; return x * gamma; }", "{ return x * gamma; } constexpr float gamma = 2;"),
        ("total", "BUFSIZ"),
        ("float total", "int total"),
        ("float* A, int n", "int* A, float n"),
        ("pow(total[i_1], n)", "pow(n, total[i_1])"),
        ("exp(2.0f)", "exp(2)"),
        ("exp(2.0f)", "exp(2.0)"),
        ("  }\n}\n", "  }\n}\n  float total[4];\n"),
    ],
)
def test_names_scopes_and_the_types_in_a_call_do(old, new):
    assert outline_of(CUDA.replace(old, new)) != outline_of(CUDA)
