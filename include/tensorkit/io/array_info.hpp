#pragma once

// What is known of an array in a file or in another library before its values are touched.

#include <cstddef>
#include <string>
#include <type_traits>

#include <tensorkit/core/element.hpp>
#include <tensorkit/core/shape.hpp>

namespace tensorkit {

struct ArrayInfo {
  /// As NumPy and PyTorch spell it: "bool", "uint8", "int64", "float16", "bfloat16", "float32" and so on.
  std::string type;
  Shape shape;

  template <Element T>
  bool holds() const {
    return type == detail::type_name<T>();
  }
};

namespace detail {

/// The values are NumPy's own letters, but for the last, which NumPy does not have.
enum class StoredKind : char {
  boolean = 'b',
  signed_integer = 'i',
  unsigned_integer = 'u',
  floating = 'f',
  brain_floating = 'B'
};

/// An element type, at run time.
struct StoredType {
  StoredKind kind = StoredKind::boolean;
  std::size_t size = 1;

  bool operator==(const StoredType&) const = default;

  bool is_floating() const { return kind == StoredKind::floating || kind == StoredKind::brain_floating; }

  std::string name() const {
    if (kind == StoredKind::boolean) return "bool";
    if (kind == StoredKind::brain_floating) return "bfloat16";
    return (is_floating() ? "float" : kind == StoredKind::signed_integer ? "int" : "uint") + std::to_string(8 * size);
  }
};

template <class T>
constexpr StoredType stored_type_of() {
  if constexpr (std::is_same_v<T, bool>) {
    return {StoredKind::boolean, 1};
  } else if constexpr (std::is_integral_v<T>) {
    return {std::is_signed_v<T> ? StoredKind::signed_integer : StoredKind::unsigned_integer, sizeof(T)};
  } else {
    return {std::is_same_v<T, bfloat16> ? StoredKind::brain_floating : StoredKind::floating, sizeof(T)};
  }
}

/// How an array's values lie in a file.
struct StoredArray {
  StoredType type;
  bool swapped = false;  ///< The file's byte order is not this machine's.
  bool fortran_order = false;
  Shape shape;

  std::size_t bytes() const { return static_cast<std::size_t>(shape.numel()) * type.size; }
};

}  // namespace detail
}  // namespace tensorkit
