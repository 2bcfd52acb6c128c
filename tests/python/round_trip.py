"""Passes files and tensors from NumPy, safetensors and PyTorch through tensorkit and back.

usage: round_trip.py BRIDGE_LIBRARY [MODEL.safetensors ...]
"""

import ctypes
import itertools
import sys
import tempfile
import unittest
import weakref
from pathlib import Path

try:
    import numpy as np
    import safetensors.torch
    import torch
except ImportError as missing:
    print(f"Skipped: {missing}")
    sys.exit(77)

BRIDGE = ctypes.PyDLL(sys.argv[1])  # keeps the interpreter's lock, which a producer's deleter needs
MODELS = sys.argv[2:]
TYPES = ["bool", "float16", "float32", "float64"] + [f"{u}int{bits}" for u in ("", "u") for bits in (8, 16, 32, 64)]
FLOAT8 = ["float8_e4m3fn", "float8_e5m2"]
SHAPES = [(), (5,), (0, 3), (2, 3, 4), (1, 2) * 4]


def call(name, *arguments):
    function = getattr(BRIDGE, name)
    function.restype = ctypes.c_char_p
    if message := function(*(bytes(a) if isinstance(a, Path) else a for a in arguments)):
        raise RuntimeError(message.decode())


def sample(name, shape):
    random = np.random.default_rng(0)
    if "int" in name:
        return random.integers(np.iinfo(name).min, np.iinfo(name).max, shape, name, endpoint=True)
    return np.array(random.normal(size=shape) > 0 if name == "bool" else random.normal(size=shape), name)


class Transposed:
    """A DLPack producer whose tensor is tensorkit's view of another producer's."""

    LIVE, USED = b"dltensor_versioned", b"used_dltensor_versioned"

    def __init__(self, source):
        api = ctypes.pythonapi
        api.PyCapsule_GetPointer.restype = ctypes.c_void_p
        api.PyCapsule_New.restype = ctypes.py_object
        given = ctypes.py_object(source.__dlpack__(max_version=(1, 0)))
        result = ctypes.c_void_p()
        call("transpose_dlpack", ctypes.c_void_p(api.PyCapsule_GetPointer(given, self.LIVE)), ctypes.byref(result))
        api.PyCapsule_SetName(given, self.USED)
        self.capsule = api.PyCapsule_New(result, self.LIVE, None)

    def __dlpack__(self, **_):
        return self.capsule

    def __dlpack_device__(self):
        return (1, 0)


class RoundTrip(unittest.TestCase):
    def setUp(self):
        folder = Path(self.enterContext(tempfile.TemporaryDirectory()))
        self.source, self.copy, self.doubles = folder / "source", folder / "copy", folder / "doubles"

    def test_npy(self):
        for name, shape, order, bytes_order, version in itertools.product(TYPES, SHAPES, "CF", "<>", (1, 2, 3)):
            with self.subTest(case=(name, shape, order, bytes_order, version)):
                array = sample(name, shape)
                with self.source.open("wb") as file:
                    stored = np.array(array, array.dtype.newbyteorder(bytes_order), order=order)
                    np.lib.format.write_array(file, stored, version=(version, 0))
                call("copy_npy", self.source, self.copy, self.doubles)
                np.testing.assert_array_equal(np.load(self.copy), array, strict=True)
                np.testing.assert_array_equal(np.load(self.doubles), array.astype(np.float64), strict=True)

    @unittest.skipUnless(hasattr(BRIDGE, "copy_npz"), "There is no libzip.")
    def test_npz(self):
        arrays = {f"{name}{shape}": sample(name, shape) for name in TYPES for shape in SHAPES}
        arrays["β/δ.npy"] = np.asfortranarray(np.arange(300_000, dtype=">f8").reshape(3, -1))
        for save, compressed, given in itertools.product((np.savez, np.savez_compressed), (False, True), (arrays, {})):
            with self.source.open("wb") as file:
                save(file, **given)
            call("copy_npz", self.source, self.copy, compressed)
            with np.load(self.copy) as found:
                self.assertEqual(set(found), set(given))
                self.assertEqual({member.compress_type for member in found.zip.filelist} - {8 * compressed}, set())
                for name, array in given.items():
                    np.testing.assert_array_equal(found[name], array.astype(array.dtype.name), strict=True)

    def test_what_is_not_a_plain_array(self):
        for save, array, cause in [
            (np.savez, np.ones(2), "npz"),
            (np.save, np.array([{}], object), "object arrays"),
            (np.save, np.zeros(2, "f4,i4"), "structured"),
            (np.save, np.zeros(2, np.complex64), "'<c8' is not supported"),
            (np.save, np.array(["text"]), "'<U4' is not supported"),
        ]:
            with self.source.open("wb") as file:
                save(file, array)
            with self.assertRaisesRegex(RuntimeError, f"source.*{cause}"):
                call("copy_npy", self.source, self.copy, self.doubles)
        torch.save({"x": torch.ones(2)}, self.source)
        with self.assertRaisesRegex(RuntimeError, r"source.*torch\.save"):
            call("copy_safetensors", self.source, self.copy, self.doubles)

    def check_safetensors(self, source):
        call("copy_safetensors", source, self.copy, self.doubles)
        expected = safetensors.torch.load_file(source)
        torch.testing.assert_close(safetensors.torch.load_file(self.copy), expected, rtol=0, atol=0)
        widened = {name: tensor.double() for name, tensor in expected.items()}
        torch.testing.assert_close(safetensors.torch.load_file(self.doubles), widened, rtol=0, atol=0)
        metadata = [safetensors.safe_open(path, "pt").metadata() for path in (source, self.copy)]
        self.assertEqual(*metadata)
        print(f"{source.name}: {len(expected)} tensors, {sum(t.numel() for t in expected.values())} values")

    def test_safetensors(self):
        tensors = {f"{name}{shape}": torch.from_numpy(sample(name, shape)) for name in TYPES for shape in SHAPES}
        tensors['"β"\n'] = torch.randn(3, 5).bfloat16()
        tensors |= {name: torch.randn(300).mul(9).to(getattr(torch, name)) for name in FLOAT8}
        safetensors.torch.save_file(tensors, self.source, {"format": "pt", "ключ": "a\\b\0"})
        for path in [self.source, *map(Path, MODELS)]:
            self.check_safetensors(path)

    def test_dlpack_with_numpy(self):
        for name in TYPES:
            array = sample(name, (4, 1, 6))[::-1, :, 1::2]
            result = np.from_dlpack(Transposed(array))
            np.testing.assert_array_equal(result, array.swapaxes(0, -1), strict=True)
            self.assertEqual(result.ctypes.data, array.ctypes.data)
            alive = weakref.ref(array)
            del array
            self.assertIsNotNone(alive())
            del result
            self.assertIsNone(alive())
        self.assertEqual(np.from_dlpack(Transposed(np.ones((0, 3)))).shape, (3, 0))
        with self.assertRaisesRegex(RuntimeError, "read-only"):
            Transposed(np.broadcast_to(1.0, (2, 2)))

    def test_dlpack_with_pytorch(self):
        for name in [*TYPES, *FLOAT8, "bfloat16"]:
            tensor = torch.arange(24).reshape(4, 6).to(getattr(torch, name))[1:, ::2]
            result = torch.from_dlpack(Transposed(tensor))
            torch.testing.assert_close(result, tensor.T, rtol=0, atol=0, check_stride=True)
            self.assertEqual(result.data_ptr(), tensor.data_ptr())


if __name__ == "__main__":
    unittest.main(argv=sys.argv[:1], verbosity=2)
