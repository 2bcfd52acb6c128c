#pragma once

// Logical and bitwise operators, and shifts.

#include <limits>
#include <type_traits>

#include <tensorkit/core/element.hpp>
#include <tensorkit/ir/op.hpp>
#include <tensorkit/math/math.hpp>
#include <tensorkit/tensor/build.hpp>
#include <tensorkit/tensor/concepts.hpp>

#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wattributes"

namespace tensorkit {
namespace detail {

struct BitwiseAnd : PointwiseOp {
  template <class V>
  __attribute__((host, device)) V operator()(V a, V b) const {
    return static_cast<V>(a & b);
  }
};

struct BitwiseOr : PointwiseOp {
  template <class V>
  __attribute__((host, device)) V operator()(V a, V b) const {
    return static_cast<V>(a | b);
  }
};

struct BitwiseXor : PointwiseOp {
  template <class V>
  __attribute__((host, device)) V operator()(V a, V b) const {
    return static_cast<V>(a ^ b);
  }
};

struct BitwiseNot : PointwiseOp {
  template <class V>
  __attribute__((host, device)) V operator()(V x) const {
    if constexpr (std::is_same_v<math::Scalar<V>, bool>) {
      return !x;
    } else {
      return static_cast<V>(~x);
    }
  }
};

/// Whether `count` is from 0 to one less than the width.
template <class V>
__attribute__((host, device)) math::Mask<V> is_shift_count(V count) {
  return static_cast<V>(count & V(~(8 * sizeof(math::Scalar<V>) - 1))) == V(0);
}

struct LeftShift : PointwiseOp {
  template <class V>
  __attribute__((host, device)) V operator()(V x, V count) const {
    const auto valid = is_shift_count(count);
    return math::only_where(valid, static_cast<V>(x << math::only_where(valid, count)));
  }
};

struct RightShift : PointwiseOp {
  template <class V>
  __attribute__((host, device)) V operator()(V x, V count) const {
    const auto valid = is_shift_count(count);
    return math::select(valid, static_cast<V>(x >> math::only_where(valid, count)),
                        math::only_where(math::signbit(x), V(-1)));
  }
};

template <class Op, class... Xs>
auto bitwise(const char* op, const Op& functor, const Xs&... xs) {
  static_assert(!Floating<Common<Xs...>>, "bitwise operators need integers or bools: for floats, use && || and !");
  return pointwise(op, functor, xs...);
}

template <class Op, class A, class B>
auto shift_bits(const char* op, const Op& functor, const A& x, const B& count) {
  using T = Common<A, B>;
  static_assert(Integer<T>, "only integers can be shifted, and only by integers");
  if constexpr (Scalar<B>) {
    // A count that T cannot hold must not wrap to a valid one.
    return pointwise(op, functor, x, in_range<T>(count) ? static_cast<T>(count) : std::numeric_limits<T>::max());
  } else {
    return pointwise(op, functor, x, count);
  }
}

}  // namespace detail

/// Any value but zero is true, NaN too. Both operands are evaluated.
template <class A, class B>
  requires Operands<A, B>
auto logical_and(const A& a, const B& b) {
  return detail::pointwise_in<bool>("logical_and", detail::BitwiseAnd{}, a, b);
}

template <class A, class B>
  requires Operands<A, B>
auto logical_or(const A& a, const B& b) {
  return detail::pointwise_in<bool>("logical_or", detail::BitwiseOr{}, a, b);
}

template <class A, class B>
  requires Operands<A, B>
auto logical_xor(const A& a, const B& b) {
  return detail::pointwise_in<bool>("logical_xor", detail::BitwiseXor{}, a, b);
}

template <Expression E>
auto logical_not(const E& x) {
  return detail::pointwise_in<bool>("logical_not", detail::BitwiseNot{}, x);
}

template <class A, class B>
  requires Operands<A, B>
auto bitwise_and(const A& a, const B& b) {
  return detail::bitwise("bitwise_and", detail::BitwiseAnd{}, a, b);
}

template <class A, class B>
  requires Operands<A, B>
auto bitwise_or(const A& a, const B& b) {
  return detail::bitwise("bitwise_or", detail::BitwiseOr{}, a, b);
}

template <class A, class B>
  requires Operands<A, B>
auto bitwise_xor(const A& a, const B& b) {
  return detail::bitwise("bitwise_xor", detail::BitwiseXor{}, a, b);
}

/// On bools, the same as logical_not.
template <Expression E>
auto bitwise_not(const E& x) {
  return detail::bitwise("bitwise_not", detail::BitwiseNot{}, x);
}

/// A count that is negative, or at least the type's width, gives 0.
template <class A, class B>
  requires Operands<A, B>
auto bitwise_left_shift(const A& a, const B& b) {
  return detail::shift_bits("bitwise_left_shift", detail::LeftShift{}, a, b);
}

/// Keeps the sign. A count that is negative, or at least the type's width, gives 0, or -1 for a negative `a`.
template <class A, class B>
  requires Operands<A, B>
auto bitwise_right_shift(const A& a, const B& b) {
  return detail::shift_bits("bitwise_right_shift", detail::RightShift{}, a, b);
}

template <class A, class B>
  requires Operands<A, B>
auto operator&&(const A& a, const B& b) {
  return logical_and(a, b);
}

template <class A, class B>
  requires Operands<A, B>
auto operator||(const A& a, const B& b) {
  return logical_or(a, b);
}

template <Expression E>
auto operator!(const E& x) {
  return logical_not(x);
}

template <class A, class B>
  requires Operands<A, B>
auto operator&(const A& a, const B& b) {
  return bitwise_and(a, b);
}

template <class A, class B>
  requires Operands<A, B>
auto operator|(const A& a, const B& b) {
  return bitwise_or(a, b);
}

template <class A, class B>
  requires Operands<A, B>
auto operator^(const A& a, const B& b) {
  return bitwise_xor(a, b);
}

template <Expression E>
auto operator~(const E& x) {
  return bitwise_not(x);
}

template <class A, class B>
  requires Operands<A, B>
auto operator<<(const A& a, const B& b) {
  return bitwise_left_shift(a, b);
}

template <class A, class B>
  requires Operands<A, B>
auto operator>>(const A& a, const B& b) {
  return bitwise_right_shift(a, b);
}

}  // namespace tensorkit

#pragma GCC diagnostic pop
