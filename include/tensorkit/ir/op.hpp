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

}  // namespace tensorkit
