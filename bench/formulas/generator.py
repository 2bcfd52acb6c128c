"""Writes random formulas as both C++ and PyTorch.

A formula is a chain of ops, each of which takes the last value, and often an earlier one or a new input too. So every
op counts towards the result, and values are shared. A seed gives the same formulas on every device, but for the extent
of the first dimension, which no op changes.
"""

import importlib
import math
import random
import sys
from dataclasses import dataclass, replace
from pathlib import Path

import torch
from case import Case
from jobs import zipf

Shape = tuple[int, ...]
COUNT = 40
MOST_REDUCTIONS = 5
ROW_LENGTHS = (8, 24, 50, 64, 100, 128, 320, 768, 1000, 1024, 3001, 4096, 11008, 32000, 50257, 262144)


@dataclass(frozen=True)
class Value:
    name: str
    shape: Shape
    # How many factors of the size of an input it may be a product of. Keeping this low keeps values within `half`.
    degree: int = 1
    # Whether it is the result of a reduction, and so has to be broadcast.
    is_statistic: bool = False


@dataclass(frozen=True)
class Input:
    name: str
    shape: Shape
    dtype: torch.dtype
    # For indices: how many rows they choose from, and whether a few of those are far more frequent.
    rows: int = 0
    is_skewed: bool = False

    def make(self) -> torch.Tensor:
        if self.rows == 0:
            return torch.randn(self.shape, dtype=self.dtype)
        return zipf(self.shape[0], self.rows) if self.is_skewed else torch.randint(self.rows, self.shape)


# C++, PyTorch, and the degree of the result, where None keeps the operand's.
UNARY = (
    ("tk::tanh({0})", "torch.tanh({0})", 0),
    ("tk::sigmoid({0})", "torch.sigmoid({0})", 0),
    ("tk::sin({0})", "torch.sin({0})", 0),
    ("tk::erf({0})", "torch.erf({0})", 0),
    ("tk::exp(-0.5 * {0} * {0})", "torch.exp(-0.5 * {0} * {0})", 0),
    ("tk::log1p(tk::square({0}))", "torch.log1p({0}.square())", 1),
    ("tk::rsqrt(tk::square({0}) + 1)", "torch.rsqrt({0}.square() + 1)", 0),
    ("tk::silu({0})", "functional.silu({0})", None),
    ("tk::gelu({0})", "functional.gelu({0})", None),
    ("tk::softplus({0})", "functional.softplus({0})", None),
    ("tk::leaky_relu({0}, 0.1)", "functional.leaky_relu({0}, 0.1)", None),
    ("0.75 * {0} + 0.5", "0.75 * {0} + 0.5", None),
    ("-{0}", "-{0}", None),
)
STATISTICS = (
    ("tk::mean({0}, {1}, tk::keepdim)", "{0}.mean({1}, keepdim=True)"),
    ("tk::rsqrt(tk::var({0}, {1}, tk::keepdim) + 0.1)", "({0}.var({1}, keepdim=True) + 0.1).rsqrt()"),
    ("tk::logsumexp({0}, {1}, tk::keepdim)", "{0}.logsumexp({1}, keepdim=True)"),
    ("tk::sqrt(tk::mean({0} * {0}, {1}, tk::keepdim) + 0.1)", "(({0} * {0}).mean({1}, keepdim=True) + 0.1).sqrt()"),
)


class Formula:
    def __init__(self, name: str, has_gradient: bool, cut: int) -> None:
        self.name, self.has_gradient = name, has_gradient
        self.random = random.Random(name)
        # The gradient of a broadcast parameter would overflow in float16.
        narrow = [torch.bfloat16] * 3 + [torch.bfloat16 if has_gradient else torch.float16] * 2
        self.dtype = self.random.choice([*narrow, *[torch.float32] * 4, torch.float64])
        self.inputs: list[Input] = []
        self.values: list[Value] = []
        self.cpp: list[str] = []
        self.python: list[str] = []
        self.reductions = 0

        inner = self.random.choice(ROW_LENGTHS)
        numel = 2 ** self.random.randint(24, 26)
        middle = [self.random.choice((3, 12, 16, 56, 64, 197)) for _ in range(self.random.choice((0, 0, 1, 1, 2)))]
        while middle and math.prod(middle) * inner * 64 > numel:
            middle.pop()
        self.last = self.new_input((numel // (math.prod(middle) * inner * cut), *middle, inner))
        self.first = self.last
        moves = (self.unary, self.binary, self.parameter, self.reduce, self.slice, self.extend, self.lookup, self.mask)
        length = self.random.randint(3, 28)
        while len(self.cpp) < length:
            self.random.choices(moves, (5, 6, 3, 4, 1.2, 1.6, 0.4, 0.4))[0]()

    def new_input(self, shape: Shape, dtype: torch.dtype | None = None) -> Value:
        self.inputs.append(Input(f"x{len(self.inputs)}", shape, dtype or self.dtype))
        self.values.append(Value(self.inputs[-1].name, shape))
        return self.values[-1]

    def emit(self, cpp: str, python: str, like: Value, *operands: object) -> Value:
        names = [operand.name if isinstance(operand, Value) else operand for operand in operands]
        self.last = replace(like, name=f"v{len(self.cpp)}")
        self.cpp.append(f"const auto {self.last.name} = {cpp.format(*names)};")
        self.python.append(f"{self.last.name} = {python.format(*names)}")
        self.values.append(self.last)
        return self.last

    def inner_dim(self) -> int:
        """The last dimension more often than the others, and never the first."""
        rank = len(self.last.shape)
        return self.random.choice([rank - 1] * 2 + list(range(1, rank)))

    def resized(self, dim: int, extent: int) -> Value:
        return replace(self.last, shape=(*self.last.shape[:dim], extent, *self.last.shape[dim + 1 :]))

    def has_room_for_an_input(self) -> bool:
        return len(self.inputs) < 6

    def partner(self, statistics: bool = True) -> Value:
        """An earlier value that broadcasts against the last, or else a new input."""
        shape = self.last.shape

        def fits(value: Value) -> bool:
            if not value.is_statistic:
                return value.shape == shape
            return statistics and all(a in (1, b) for a, b in zip(value.shape[1:], shape[1:], strict=True))

        earlier = [value for value in self.values if value != self.last and fits(value)]
        if self.has_room_for_an_input() and (not earlier or self.random.random() < 0.15):
            return self.new_input(shape)
        return self.random.choice(earlier or [self.last])

    def combine(self, a: Value, b: Value) -> None:
        like = replace(a, degree=max(a.degree, b.degree, 1))
        kind = self.random.choice("+-**/")
        if kind == "*" and a.degree + b.degree <= 2:
            self.emit("{0} * {1}", "{0} * {1}", replace(a, degree=a.degree + b.degree), a, b)
        elif kind == "*":
            self.emit("{0} * tk::sigmoid({1})", "{0} * torch.sigmoid({1})", a, a, b)
        elif kind == "/":
            self.emit("{0} / (1 + {1} * {1})", "{0} / (1 + {1} * {1})", a, a, b)
        elif kind == "-":
            self.emit("{0} - 0.5 * {1}", "{0} - 0.5 * {1}", like, a, b)
        else:
            self.emit("{0} + {1}", "{0} + {1}", like, a, b)

    def unary(self) -> None:
        cpp, python, degree = self.random.choice(UNARY)
        self.emit(cpp, python, self.last if degree is None else replace(self.last, degree=degree), self.last)

    def binary(self) -> None:
        self.combine(self.last, self.partner())

    def parameter(self) -> None:
        if not self.has_room_for_an_input():
            return
        dim, shape = self.inner_dim(), self.last.shape
        is_wider = self.dtype.itemsize == 2 and self.random.random() < 0.3
        vector = self.new_input((shape[dim], *[1] * (len(shape) - 1 - dim)), torch.float32 if is_wider else None)
        self.combine(self.last, vector)

    def reduce(self) -> None:
        if self.reductions == MOST_REDUCTIONS:
            return
        self.reductions += 1
        x, dim = self.last, 0 if self.random.random() < 0.15 else self.inner_dim()
        kind = self.random.choice(("statistic",) * 4 + ("softmax", "log_softmax", "layer_norm", "rms_norm"))
        if kind == "statistic":
            # Rounding to 16 bits makes ties, which would share the gradient of a maximum.
            extremes = [("tk::amax({0}, {1}, tk::keepdim)", "{0}.amax({1}, keepdim=True)")] * (not self.has_gradient)
            cpp, python = self.random.choice([*STATISTICS, *extremes])
            self.combine(x, self.emit(cpp, python, replace(self.resized(dim, 1), is_statistic=True), x, dim))
        elif kind == "softmax":
            self.emit("tk::softmax({0}, {1})", "{0}.softmax({1})", replace(x, degree=0), x, dim)
            self.emit("{0} + {1}", "{0} + {1}", x, self.last, x)  # On its own it is too small to show in the result.
        elif kind == "log_softmax":
            self.emit("0.25 * tk::log_softmax({0}, {1})", "0.25 * {0}.log_softmax({1})", replace(x, degree=2), x, dim)
        else:
            cpp = f"tk::{kind}({{0}}, {{{{{{1}}}}}}, std::nullopt, {'std::nullopt, ' * (kind == 'layer_norm')}1e-3)"
            self.emit(cpp, f"functional.{kind}({{0}}, ({{1}},), eps=1e-3)", replace(x, degree=1), x, x.shape[-1])

    def slice(self) -> None:
        x, dim = self.last, self.inner_dim()
        half = x.shape[dim] // 2
        if half < 4 or math.prod(x.shape[1:]) < math.prod(self.first.shape[1:]) * 0.7:
            return
        # Two halves, as in a gated unit; neighbours, as in a difference; or the even and odd elements.
        (a, b), length, step = self.random.choice(
            [((0, half), half, 1), ((1, 0), x.shape[dim] - 1, 1), ((0, 1), half, 2)]
        )
        like, python = self.resized(dim, length), "{0}[" + ":, " * dim + "{2}:{3}:{4}]"
        parts = [
            self.emit("{0}.slice({1}, {2}, {3}, {4})", python, like, x, dim, at, at + (length - 1) * step + 1, step)
            for at in (a, b)
        ]
        self.combine(*parts)

    def extend(self) -> None:
        x, dim = self.last, self.inner_dim()
        kind = self.random.choice(("cat", "pad", "roll"))
        if kind == "cat" and math.prod(x.shape[1:]) < math.prod(self.first.shape[1:]) * 1.4:
            like, other = self.resized(dim, 2 * x.shape[dim]), self.partner(statistics=False)
            like = replace(like, degree=max(x.degree, other.degree))
            self.emit("tk::cat(std::tuple{{{0}, {1}}}, {2})", "torch.cat([{0}, {1}], {2})", like, x, other, dim)
        elif kind == "pad":
            before, after = self.random.choice(((1, 1), (2, 0), (0, 8), (4, 4)))
            pads = ", ".join(map(str, [0, 0] * (len(x.shape) - 1 - dim) + [before, after]))
            like = self.resized(dim, x.shape[dim] + before + after)
            self.emit("tk::pad({0}, {{{1}}})", "functional.pad({0}, ({1}))", like, x, pads)
        else:
            shift = self.random.choice((1, -1, x.shape[dim] // 2))
            self.combine(x, self.emit("tk::roll({0}, {1}, {2})", "{0}.roll({1}, {2})", x, x, shift, dim))

    def lookup(self) -> None:
        if not self.has_room_for_an_input():
            return
        x = self.last
        rows = max(2, x.shape[0] // self.random.choice((2, 16)))
        table = self.new_input((rows, *x.shape[1:]))
        self.values.pop()  # Its first dimension differs, so it must not be taken as a partner.
        ids = Input(f"x{len(self.inputs)}", x.shape[:1], torch.int64, rows, self.random.random() < 0.5)
        self.inputs.append(ids)
        cpp, python = "tk::index_select({0}, 0, {1})", "{0}.index_select(0, {1})"
        self.combine(x, self.emit(cpp, python, replace(x, degree=1), table, ids.name))

    def mask(self) -> None:
        x = self.last
        cpp = "tk::where(tk::iota({1}, x0.backend()) < {2}, {0}, 0.25)"
        python = "torch.where(torch.arange({1}, device=x0.device) < {2}, {0}, 0.25)"
        self.emit(cpp, python, x, x, x.shape[-1], x.shape[-1] * 3 // 4)

    def with_outputs(self) -> tuple[list[str], list[str], list[str]]:
        """The bodies in C++ and Python, and the names of the outputs. Sometimes an earlier value is one too."""
        results = [self.last.name]
        if self.random.random() < 0.3:
            results.append(f"v{self.random.randrange(len(self.cpp) - 1)}")
        outputs = [f"y{number}" for number in range(len(results))]
        cpp = f"tk::assign(tk::tie({', '.join(outputs)}), {', '.join(results)});"
        return [*self.cpp, cpp], [*self.python, f"return {', '.join(results)}"], outputs

    def with_gradients(self) -> tuple[list[str], list[str], list[str]]:
        """The same for a loss and its gradients, or for the gradients of a given cotangent."""
        names = [each.name for each in self.inputs if each.rows == 0]
        variables, outputs, y = ", ".join(names), [f"d{name}" for name in names], self.last.name
        if self.random.random() < 0.4:
            outputs.insert(0, "loss")
            wide = "double" if self.dtype == torch.float64 else "float"
            cpp_result, cpp_call = (
                f"tk::mean(tk::square(tk::cast<{wide}>({y})))",
                f"lazy_value_and_grad(f, {variables})",
            )
            python_result = f"{y}.to(torch.promote_types({y}.dtype, torch.float32)).square().mean()"
            python_call = [
                f"gradients, loss = torch.func.grad_and_value(f, {tuple(range(len(names)))})({variables})",
                "return loss, *gradients",
            ]
        else:
            self.inputs.append(Input("g", self.last.shape, self.dtype))
            cpp_result, python_result, cpp_call = y, y, f"vjp(f, g, {variables})"
            python_call = [f"y, pull = torch.func.vjp(f, {variables})", "return pull(g.to(y.dtype))"]
        cpp = [
            f"const auto f = [&]({', '.join(f'const auto& {name}' for name in names)}) {{",
            *(f"  {line}" for line in [*self.cpp, f"return {cpp_result};"]),
            "};",
            f"tk::assign(tk::tie({', '.join(outputs)}), tk::{cpp_call});",
        ]
        python = [f"def f({variables}):", *(f"    {line}" for line in [*self.python, f"return {python_result}"])]
        return cpp, [*python, *python_call], outputs

    def write(self, folder: Path) -> Case:
        cpp, python, outputs = self.with_gradients() if self.has_gradient else self.with_outputs()
        inputs = [each.name for each in self.inputs]
        header, module = folder / f"{self.name}.hpp", folder / f"{self.name}.py"
        # A lambda, since nvcc 13.0 crashes on a function that has ten `auto` parameters.
        header.write_text(
            "".join(f"// {each}\n" for each in self.inputs)
            + '#include "harness.hpp"\n\nnamespace formulas {\n'
            + f"const auto {self.name} = []({', '.join(f'const auto& {name}' for name in inputs + outputs)}) {{\n"
            + "".join(f"  {line}\n" for line in cpp)
            + "};\n}\n"
        )
        module.write_text(
            f"import torch\nfrom torch.nn import functional\n\n\ndef formula({', '.join(inputs)}):\n"
            + "".join(f"    {line}\n" for line in python)
        )
        importlib.invalidate_caches()
        return Case(
            self.name,
            header.name,
            self.name,
            importlib.import_module(self.name).formula,
            lambda: tuple(each.make() for each in self.inputs),
            # The slope of leaky_relu jumps at 0.
            outliers=1e-5 if self.has_gradient and any("leaky_relu" in line for line in cpp) else 0,
        )


def random_formulas(seed: int, cut: int, folder: Path) -> list[Case]:
    """Writes the sources into `folder`. Every other formula is differentiated."""
    sys.path.append(str(folder))
    return [Formula(f"formula_{seed}_{n}", n % 2 == 1, cut).write(folder) for n in range(COUNT)]
