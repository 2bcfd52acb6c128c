#pragma once

// What the author of a pointwise op builds on.

#include <cstddef>
#include <type_traits>

#include <tensorkit/core/element.hpp>
#include <tensorkit/math/math.hpp>

namespace tensorkit {

/// The base of a pointwise op whose operands are promoted to one type. Its `operator()` is called with scalars on the
/// device and with SIMD packs on the CPU, unless it accepts no packs or sets `scalar_only`.
struct PointwiseOp {
  static constexpr bool scalar_only = false;
  /// Whether the op chooses among its operands, as `where` does. What lies behind one that gets a zero gradient then
  /// gets zeros too, even if its derivatives are not finite.
  static constexpr bool chooses = false;

  /// The type that operands are converted to, given their promoted type.
  template <class Promoted>
  using Argument = Promoted;
};

/// A pointwise op that takes integers and bools as `float`.
struct FloatingOp : PointwiseOp {
  template <class Promoted>
  using Argument = detail::AtLeastFloating<Promoted>;
};

/// What `backward` returns for an op of N operands: the gradient of each.
template <class V, std::size_t N>
struct Gradients {
  V of[N];
};

namespace detail {

/// Argument-dependent lookup finds this only for the library's own functors.
template <class Op>
void require_built_in(const Op& op);

namespace lookup {

void require_built_in() = delete;

template <class Op>
concept BuiltIn = requires(const Op& op) { require_built_in(op); };

}  // namespace lookup

/// The instructions that a GPU takes to apply a functor to one `float`, roughly. A functor may declare that as `cost`.
/// If it does not, a built-in one is a single instruction, and a user's is taken to be worth computing only once.
template <class Op>
constexpr int cost_of_op() {
  if constexpr (requires { std::integral_constant<int, Op::cost>{}; }) {
    return Op::cost;
  } else {
    return lookup::BuiltIn<Op> ? 1 : 20;
  }
}

/// Whether a functor's `backward` uses its argument `y`, and that is worth keeping rather than computing again.
template <class Op>
constexpr bool reads_result_in_backward() {
  if constexpr (requires { std::bool_constant<Op::backward_reads_result>{}; }) {
    return Op::backward_reads_result;
  } else {
    return !lookup::BuiltIn<Op>;
  }
}

}  // namespace detail

}  // namespace tensorkit
