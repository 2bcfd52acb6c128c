#pragma once

// How Torch7 took its operands.

#include <type_traits>

#include <tensorkit/core/element.hpp>
#include <tensorkit/core/error.hpp>
#include <tensorkit/math/math.hpp>
#include <tensorkit/tensor/build.hpp>
#include <tensorkit/tensor/concepts.hpp>

namespace tensorkit::detail {

/// A scalar converted to E's element type, as `cast` would.
template <Expression E, Scalar S>
auto element_like(S value) {
  using T = typename E::value_type;
  if constexpr (NarrowFloat<T>) {
    return T(value);
  } else {
    return math::convert<T>(value);
  }
}

/// The elements of `other`, in row-major order, under the shape of `first`. Stays lazy, whatever the strides.
template <Expression First, Expression Other>
auto paired_with(const char* op, const First& first, const Other& other) {
  static_assert(std::is_same_v<typename First::value_type, typename Other::value_type>,
                "Torch7's functions take tensors of one element type: use cast<T>");
  if (first.numel() != other.numel()) {
    fail<ShapeError>(op, "shapes ", first.shape(), " and ", other.shape(), " have ", first.numel(), " and ",
                     other.numel(), " elements");
  }
  return lazy(op, other).reshape(first.shape());
}

}  // namespace tensorkit::detail
