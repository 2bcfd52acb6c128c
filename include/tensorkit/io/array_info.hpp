#pragma once

// What is known of an array in a file or in another library before its values are touched.

#include <cstddef>
#include <string>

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

/// An element type, at run time.
struct StoredType {
  Encoding kind = Encoding::boolean;
  std::size_t size = 1;

  bool operator==(const StoredType&) const = default;

  bool is_floating() const {
    return kind != Encoding::boolean && kind != Encoding::signed_integer && kind != Encoding::unsigned_integer;
  }

  std::string name() const {
    if (kind == Encoding::boolean) return "bool";
    if (kind == Encoding::brain_floating) return "bfloat16";
    if (kind == Encoding::e4m3fn) return type_name<float8_e4m3fn>();
    if (kind == Encoding::e5m2) return type_name<float8_e5m2>();
    return (is_floating() ? "float" : kind == Encoding::signed_integer ? "int" : "uint") + std::to_string(8 * size);
  }
};

template <class T>
constexpr StoredType stored_type_of() {
  static_assert(ElementTraits<T>::encoding != Encoding::other_floating,
                "no file format has this element type: use cast<float>(x)");
  return {ElementTraits<T>::encoding, sizeof(T)};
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
