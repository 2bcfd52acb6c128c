"""Lets gdb print tensors and shapes. Load it with `source` in gdb, or in ~/.gdbinit.

It only reads memory and calls nothing in the program, so it also works on a core dump.
"""

import math
import struct
from collections.abc import Iterator

import gdb
import gdb.printing


def numbers_of(shape: gdb.Value) -> list[int]:
    """One that is not initialised yet may claim any size."""
    return [int(shape["values_"][d]) for d in range(min(int(shape["size_"]), 8))]


def from_bits(layout: str, bits: int) -> float:
    return struct.unpack(layout, bits.to_bytes(struct.calcsize(layout), "little"))[0]


def from_e4m3(bits: int) -> float:
    return math.nan if bits & 0x7F == 0x7F else 256 * from_bits("<e", (bits & 0x80) << 8 | (bits & 0x7F) << 7)


NARROW_FLOATS = {
    "tensorkit::half": lambda bits: from_bits("<e", bits),
    "tensorkit::bfloat16": lambda bits: from_bits("<f", bits << 16),
    "tensorkit::detail::Float8<2>": lambda bits: from_bits("<e", bits << 8),
    "tensorkit::detail::Float8<3>": from_e4m3,
}


def plain_type(value: gdb.Value) -> gdb.Type:
    return value.type.strip_typedefs().unqualified()


class ShapePrinter:
    def __init__(self, shape: gdb.Value) -> None:
        self.shape = shape

    def to_string(self) -> str:
        return str(numbers_of(self.shape))


class NarrowFloatPrinter:
    def __init__(self, number: gdb.Value) -> None:
        self.number = number

    def to_string(self) -> str:
        return f"{NARROW_FLOATS[plain_type(self.number).tag](int(self.number['bits'])):.5g}"


class TensorPrinter:
    """The elements are children, so `set print elements` limits them. Those on a GPU are left out."""

    def __init__(self, tensor: gdb.Value) -> None:
        self.shape, self.strides = numbers_of(tensor["shape_"]), numbers_of(tensor["strides_"])
        self.data, self.backend = tensor["data_"], tensor["backend_"]
        self.is_defined = (
            int(tensor["storage_"].address.cast(gdb.lookup_type("char").pointer().pointer()).dereference()) != 0
        )
        self.place = plain_type(self.backend).tag

    def to_string(self) -> str:
        name = f"Tensor<{self.data.type.strip_typedefs().target()}>"
        if not self.is_defined:
            return f"{name}, not defined"
        places = {"tensorkit::Cpu": "cpu"}
        place = (
            f"cuda:{self.backend['device']}" if self.place == "tensorkit::Cuda" else places.get(self.place, self.place)
        )
        return f"{name} on {place}, shape {self.shape}, strides {self.strides}"

    def children(self) -> Iterator[tuple[str, gdb.Value]]:
        if not self.is_defined or self.place != "tensorkit::Cpu":
            return
        for position in range(math.prod(self.shape)):
            index = [position // math.prod(self.shape[d + 1 :]) % extent for d, extent in enumerate(self.shape)]
            element = self.data[sum(i * stride for i, stride in zip(index, self.strides, strict=False))]
            is_byte = element.type.sizeof == 1 and plain_type(element).code == gdb.TYPE_CODE_INT
            yield str(index), element.cast(gdb.lookup_type("int")) if is_byte else element


class ExpressionPrinter:
    def __init__(self, expression: gdb.Value) -> None:
        self.expression = expression

    def to_string(self) -> str:
        return f"lazy expression, shape {numbers_of(self.expression['bound_']['shape'])}"


printers = gdb.printing.RegexpCollectionPrettyPrinter("tensorkit")
printers.add_printer("Shape", "^tensorkit::Shape$", ShapePrinter)
printers.add_printer("Tensor", "^tensorkit::Tensor<.*>$", TensorPrinter)
printers.add_printer("Lazy", "^tensorkit::Lazy<.*>$", ExpressionPrinter)
printers.add_printer("floats", f"^({'|'.join(NARROW_FLOATS)})$", NarrowFloatPrinter)
gdb.printing.register_pretty_printer(gdb.current_objfile(), printers, replace=True)
