#pragma once

// Picking and placing by a mask.

#include <cstdint>

#include <tensorkit/ops/advanced_indexing.hpp>
#include <tensorkit/ops/derived_reduction.hpp>
#include <tensorkit/ops/division.hpp>
#include <tensorkit/ops/placing.hpp>
#include <tensorkit/ops/scan.hpp>
#include <tensorkit/tensor/engine.hpp>
#include <tensorkit/tensor/transfer.hpp>

namespace tensorkit {
namespace detail {

/// The row-major positions of the elements that are not zero. Waits for their number.
template <class E>
auto nonzero_positions(const char* op, const E& e) {
  require_built_in_backend<typename E::backend_type>();
  const auto backend = place_of_results(e.backend());
  const auto flags = [&] {
    if constexpr (Mask<E>) {
      return dense<bool>(op, e);
    } else {
      return dense<bool>(op, typed_as<bool>(op, e));
    }
  }();
  auto result = empty<std::int64_t>({count_nonzero(flags).item()}, backend);
  if (result.numel() > 0) compact_dense(backend, used(flags), flags.numel(), used(result), result.numel());
  return result;
}

template <Expression M>
struct PositionsOfMask<M> {
  static auto of(const char* op, const M& mask) { return nonzero_positions(op, mask); }
};

}  // namespace detail

/// The elements where `mask` holds, once the two are broadcast together, in row-major order. Waits for their number.
template <Expression E, Expression M>
auto masked_select(const E& e, const M& mask) {
  using namespace detail;
  constexpr const char* op = "masked_select";
  static_assert(Mask<M>, "the mask must be of bools: compare it, as in mask != 0");
  require_same_backend(op, backend_of(e, mask), place_of_results(mask.backend()));
  const Shape shape = broadcast_shapes(op, e.shape(), mask.shape());
  const auto at = nonzero_positions(op, mask.expand(shape));
  return now_unless_tracked(reindexed(op, e.expand(shape).flatten(), 0, at));
}

/// `input` with the elements of `source`, in row-major order, at the places where `mask` holds. It broadcasts with
/// that.
template <Expression X, Expression M, Expression S>
auto masked_scatter(const X& input, const M& mask, const S& source) {
  using namespace detail;
  using T = typename X::value_type;
  constexpr const char* op = "masked_scatter";
  static_assert(Mask<M>, "the mask must be of bools: compare it, as in mask != 0");
  static_assert(kind_of<typename S::value_type> <= kind_of<T>,
                "the source does not fit the input's type: use cast<T>(e)");
  const Shape shape = broadcast_shapes(op, input.shape(), mask.shape());
  const auto counts = scan_stage<Sum, std::int64_t>(op, mask.expand(shape).flatten(), 0);
  const auto needed = checked_once(op, counts.slice(0, -1), source.numel() + 1, IndexUse::masked_scatter);
  const auto fits = needed.expand(counts.shape()).view(shape) <= source.numel();
  const auto found = reindexed(op, source.flatten(), 0, counts - 1).view(shape);
  return now_unless_tracked(choose<T>(op, mask && fits, found, input));
}

/// A row of int64 indices for each element that is not zero, in row-major order. Waits for their number.
template <Expression E>
auto nonzero(const E& e) {
  const auto at = detail::nonzero_positions("nonzero", e);
  auto result = empty<std::int64_t>({at.numel(), e.dim()}, at.backend());
  const Shape strides = detail::row_major_strides(e.shape());
  for (int d = 0; d < e.dim(); ++d) result.select(1, d).assign(trunc_divide(at, strides[d]) % e.size(d));
  return result;
}

}  // namespace tensorkit
