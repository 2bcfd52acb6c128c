#pragma once

#include <type_traits>

#include <tensorkit/core/element.hpp>
#include <tensorkit/core/half.hpp>
#include <tensorkit/io/array_info.hpp>
#include <tensorkit/io/input_file.hpp>
#include <tensorkit/io/npy_header.hpp>
#include <tensorkit/io/stored_values.hpp>
#include <tensorkit/tensor/concepts.hpp>
#include <tensorkit/tensor/evaluate.hpp>
#include <tensorkit/tensor/factories.hpp>
#include <tensorkit/tensor/tensor.hpp>

namespace tensorkit {

/// The type and shape of a .npy file's array, from its header. A file that `load_npy` would refuse for its form, a
/// truncated one for instance, is a FileError here too.
inline ArrayInfo npy_info(const detail::FilePath& path) {
  detail::InputFile file({.op = "npy_info", .path = path.string()});
  const detail::StoredArray header = detail::read_npy_file_header(file);
  return {header.type.name(), header.shape};
}

/// Reads a NumPy .npy file of bools, integers or floats into a contiguous tensor on the CPU. `path` is a string or a
/// std::filesystem::path.
///
/// Values are converted to T: a floating type rounds, and bool is true for all but zero. An integer type must hold
/// each value exactly, so 300 as uint8, or 2.5 or NaN as int32, is a FileError, as is any fault in the file.
template <Element T>
Tensor<T> load_npy(const detail::FilePath& path) {
  detail::InputFile file({.op = "load_npy", .path = path.string()});
  const detail::StoredArray header = detail::read_npy_file_header(file);
  Tensor<T> result = empty<T>(header.shape);
  detail::read_stored_values(file, header, detail::Internals::data(result));
  file.require_unchanged();
  return result;
}

/// The same, on `backend`.
template <Element T, Backend B>
Tensor<T, B> load_npy(const detail::FilePath& path, const B& backend) {
  return load_npy<T>(path).to(backend);
}

/// Writes a tensor or an expression on any back end as a .npy file, under exactly the name given.
/// If that fails, it throws FileError and leaves any earlier file of that name as it was.
template <Expression E>
void save_npy(const detail::FilePath& path, const E& e) {
  using T = std::remove_cv_t<typename E::value_type>;
  static_assert(
      !detail::OneOf<T, bfloat16, float8_e4m3fn, float8_e5m2>,
      "save_npy: bfloat16 and the 8-bit floats have no .npy type; save cast<float>(x) instead, which loses nothing");
  if constexpr (requires { e.data(); }) {
    const auto host = e.to(Cpu{}).contiguous();
    detail::write_npy_file({.op = "save_npy", .path = path.string()}, detail::stored_type_of<T>(), host.shape(),
                           detail::Internals::data(host));
  } else {
    save_npy(path, eval(e));
  }
}

}  // namespace tensorkit
