#pragma once

// Lets the gradient of a costly op read the op's result from the stage that computed it.

#include <cstddef>
#include <type_traits>
#include <utility>

#include <tensorkit/core/element.hpp>
#include <tensorkit/ir/formula.hpp>
#include <tensorkit/ir/op.hpp>

#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wattributes"
#if defined(__clang__)
#pragma clang attribute push(__attribute__((always_inline)), apply_to = function(is_member))
#endif

// nvcc only warns if a user's function that is called here is for the host alone, and leaves the kernel empty.
#if defined(__NVCC__)
#pragma nv_diagnostic push
#pragma nv_diag_error 20011, 20014
#endif

namespace tensorkit::detail {

template <class V, std::size_t>
using OperandAt = V;

/// `Op` with one more operand after those numbered K, which is its result.
template <class Op, std::size_t... K>
struct KnownResult : Op {
  static constexpr int cost = 1;

  template <class V, class... Vs>
  __attribute__((host, device)) V operator()(V first, Vs... rest) const {
    const V operands[] = {first, rest...};
    return operands[sizeof...(K)];
  }

  template <class V, class... Vs>
    requires requires(const Op& op, V v, OperandAt<V, K>... xs) { op.backward(v, v, xs...); }
  __attribute__((host, device)) auto backward(V grad, V y, Vs... xs) const {
    const V operands[] = {xs...};
    return Op::backward(grad, y, operands[K]...);
  }
};

template <class Op, class Numbers>
struct KnownResultOf;

template <class Op, std::size_t... K>
struct KnownResultOf<Op, std::index_sequence<K...>> : std::type_identity<KnownResult<Op, K...>> {};

/// The formula to differentiate in place of F, when F's value is at hand. It is F itself, or has that value as one more
/// slot at the end.
template <class F>
struct WithKnownResult : std::type_identity<F> {};

template <class T, class Op, class... Nodes>
  requires(reads_result_in_backward<Op>() && !std::is_final_v<Op> &&
           (std::is_same_v<Compute<T>, Compute<typename Nodes::value_type>> && ...))
struct WithKnownResult<Apply<T, Op, Nodes...>> {
  using type = Apply<T, typename KnownResultOf<Op, std::index_sequence_for<Nodes...>>::type, Nodes...,
                     typename Slot<Compute<T>, T>::Self>;
};

}  // namespace tensorkit::detail

#if defined(__NVCC__)
#pragma nv_diagnostic pop
#endif

#if defined(__clang__)
#pragma clang attribute pop
#endif
#pragma GCC diagnostic pop
