"""Every kernel compiles with NVRTC, the compiler that CuPy uses. That takes no GPU."""

import ctypes
import re
import sys
from pathlib import Path

import pytest
import torch

from evsr_ros.kernels import cuda

SOURCES = sorted(Path(cuda.__file__).parent.glob("*.cu"))


@pytest.fixture(scope="module")
def nvrtc():
    wheels = [path for root in sys.path for path in Path(root).glob("nvidia/*/lib/libnvrtc.so.*")]
    if not wheels:
        pytest.skip("NVRTC is not installed (pip install nvidia-cuda-nvrtc-cu12)")
    # NVRTC opens its built-ins by name, and the wheel's folder is not on the loader's path.
    for builtins in wheels[0].parent.glob("libnvrtc-builtins.so.*"):
        ctypes.CDLL(str(builtins))
    return ctypes.CDLL(str(wheels[0]))


def compile_to_machine_code(nvrtc, source, architecture):
    program = ctypes.c_void_p()
    assert not nvrtc.nvrtcCreateProgram(ctypes.byref(program), source.encode(), None, 0, None, None)

    def read(what):
        size = ctypes.c_size_t()
        getattr(nvrtc, f"nvrtcGet{what}Size")(program, ctypes.byref(size))
        buffer = ctypes.create_string_buffer(size.value)
        getattr(nvrtc, f"nvrtcGet{what}")(program, buffer)
        return buffer.raw

    options = (ctypes.c_char_p * 1)(f"--gpu-architecture={architecture}".encode())
    failed = nvrtc.nvrtcCompileProgram(program, 1, options)
    log, code = read("ProgramLog"), read("CUBIN")
    nvrtc.nvrtcDestroyProgram(ctypes.byref(program))
    if failed:
        raise SyntaxError(log.decode())
    return code


@pytest.mark.parametrize("architecture", ["sm_87", "sm_90"], ids=["orin", "hopper"])
@pytest.mark.parametrize("path", SOURCES, ids=lambda path: path.name)
def test_kernels_compile(nvrtc, path, architecture):
    names = re.findall(r"KERNEL void (\w+)", path.read_text())
    code = compile_to_machine_code(nvrtc, cuda.Kernel(path.name, names[0]).source, architecture)
    assert all(f".text.{name}\0".encode() in code for name in names)


def test_a_broken_kernel_does_not_compile(nvrtc):
    with pytest.raises(SyntaxError, match="undeclared"):
        compile_to_machine_code(nvrtc, cuda.PRELUDE + "KERNEL void f() { undeclared(); }", "sm_90")


@pytest.mark.parametrize(
    "values", [torch.zeros(4, dtype=torch.bfloat16), torch.zeros(8)[::2], 1.0], ids=str
)
def test_an_argument_that_the_kernel_would_misread_is_refused(values):
    with pytest.raises(TypeError, match=r"const float\* values"):
        cuda.Kernel("splat.cu", "splat")(4, values, torch.zeros(8), 1, 2, 2, 1, torch.zeros(4))
