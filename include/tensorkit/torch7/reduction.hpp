#pragma once

// Torch7's reductions. Along a dimension they keep it, with extent 1; over everything they wait, and give a number.

#include <tensorkit/core/element.hpp>
#include <tensorkit/ops/extrema.hpp>
#include <tensorkit/ops/reduction.hpp>
#include <tensorkit/tensor/build.hpp>
#include <tensorkit/tensor/concepts.hpp>
#include <tensorkit/tensor/transfer.hpp>

namespace tensorkit {
namespace detail {

/// The one value of a reduction, before it is rounded to 16 bits.
template <class E>
auto unrounded_item(const char* op, const E& e) {
  return typed_as<Compute<typename E::value_type>>(op, e).item();
}

}  // namespace detail

namespace torch7 {

/// Integers give int64.
template <Expression E, Integer I>
auto sum(const E& x, I dim) {
  return tensorkit::sum(x, dim, keepdim);
}

/// Integers give int64.
template <Expression E, Integer I>
auto prod(const E& x, I dim) {
  return tensorkit::prod(x, dim, keepdim);
}

/// Has members `values` and `indices`.
template <Expression E, Integer I>
auto min(const E& x, I dim) {
  return tensorkit::min(x, dim, keepdim);
}

/// Has members `values` and `indices`.
template <Expression E, Integer I>
auto max(const E& x, I dim) {
  return tensorkit::max(x, dim, keepdim);
}

/// In the accumulator's type: int64 for integers, and `float` for 16-bit floats.
template <Expression E>
auto sumall(const E& x) {
  return detail::unrounded_item("sumall", tensorkit::sum(x));
}

/// In the accumulator's type, like sumall.
template <Expression E>
auto prodall(const E& x) {
  return detail::unrounded_item("prodall", tensorkit::prod(x));
}

template <Expression E>
auto minall(const E& x) {
  return tensorkit::min(x).item();
}

template <Expression E>
auto maxall(const E& x) {
  return tensorkit::max(x).item();
}

}  // namespace torch7
}  // namespace tensorkit
