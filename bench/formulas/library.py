"""Compiles the C++ side of cases into shared libraries, and calls it."""

import ctypes
import os
import subprocess
from collections.abc import Iterable
from pathlib import Path

import torch
from case import Arguments, Case, flat

HERE = Path(__file__).resolve().parent
CPP_TYPES = {
    torch.float16: "tk::half",
    torch.bfloat16: "tk::bfloat16",
    torch.float32: "float",
    torch.float64: "double",
    torch.bool: "bool",
    torch.int8: "std::int8_t",
    torch.int64: "std::int64_t",
}


class Argument(ctypes.Structure):
    _fields_ = (("data", ctypes.c_void_p), ("rank", ctypes.c_int64), ("shape", ctypes.POINTER(ctypes.c_int64)))


class Call(ctypes.Structure):
    _fields_ = (
        ("arguments", ctypes.POINTER(Argument)),
        ("calls_per_sample", ctypes.c_int64),
        ("in_a_graph", ctypes.c_int64),
        ("microseconds", ctypes.c_double),
        ("error", ctypes.c_char * 512),
    )


def entry_point(case: Case) -> str:
    """The source of a C function that gives the arguments their types, and hands the case to the harness."""
    with torch.device("meta"):
        inputs = case.make_inputs()
        arguments = inputs + case.outputs_of(inputs)
    captures, first = [], 0
    for number, argument in enumerate(arguments):
        tensors = flat([argument])
        cpp_type = CPP_TYPES[tensors[0].dtype]
        maker = "tensors<{}>(*call, {}, {})" if isinstance(argument, list) else "tensor<{}>(*call, {})"
        captures.append(f"a{number} = {maker.format(cpp_type, first, len(tensors))}")
        first += len(tensors)
    names = ", ".join(f"a{number}" for number in range(len(arguments)))
    return f"""#include "{case.header}"

extern "C" void run_{case.name}(formulas::Call* call) {{
  using namespace formulas;
  answer(*call, [&] {{ return [{", ".join(captures)}] {{ formulas::{case.cpp}({names}); }}; }});
}}
"""


def compiler(device: str, arch: str) -> list[str]:
    if device == "cuda":
        return ["nvcc", "-x", "cu", f"-arch={arch}", "-Xcompiler=-fPIC", "-Xlinker=-s"]
    return [os.environ.get("CXX", "g++"), "-fopenmp", "-fPIC", "-s"]


def build_source(source: str, path: Path, command: list[str], libraries: Iterable[str] = ()) -> None:
    unit = path.with_suffix(".cpp")
    unit.write_text(source)
    subprocess.run([*command, "-std=c++20", "-O2", "-shared", f"-I{HERE}", unit, *libraries, "-o", path], check=True)


def build(cases: list[Case], path: Path, command: list[str]) -> None:
    """Builds one library for all the cases, since each unit takes a fixed time to compile."""
    build_source("\n".join(map(entry_point, cases)), path, command)


class Library:
    def __init__(self, paths: Iterable[Path], name: str, arguments: Arguments) -> None:
        functions = [getattr(ctypes.CDLL(str(path.resolve())), f"run_{name}", None) for path in paths]
        if not (function := next(filter(None, functions), None)):
            raise LookupError(f"{name} has not been built")
        self.function = function
        self.tensors = flat(arguments)
        self.arguments = (Argument * len(self.tensors))(
            *(Argument(t.data_ptr(), t.dim(), (ctypes.c_int64 * t.dim())(*t.shape)) for t in self.tensors)
        )

    def run(self, calls_per_sample: int = 0, in_a_graph: bool = False) -> float:
        """Runs the case once, and then times it if asked to. Returns the microseconds for one call."""
        call = Call(self.arguments, calls_per_sample, in_a_graph)
        self.function(ctypes.byref(call))
        if call.error:
            raise RuntimeError(call.error.decode())
        return float(call.microseconds)
