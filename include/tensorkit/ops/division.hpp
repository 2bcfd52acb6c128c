#pragma once

// Whole quotients and their remainders. On integers, dividing by 0 gives 0, and the lowest value over -1 wraps.

#include <concepts>
#include <type_traits>

#include <tensorkit/core/element.hpp>
#include <tensorkit/ir/op.hpp>
#include <tensorkit/math/math.hpp>
#include <tensorkit/ops/operands.hpp>
#include <tensorkit/tensor/build.hpp>
#include <tensorkit/tensor/concepts.hpp>

#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wattributes"

namespace tensorkit {
namespace detail {

/// Whether a truncated quotient lies above the exact one, given what it left over.
template <class V>
#if defined(__clang__)
[[clang::always_inline]]
#endif
__attribute__((host, device)) math::Mask<V> was_rounded_up(V rest, V divisor) {
  return rest != V(0) && math::signbit(rest) != math::signbit(divisor);
}

/// Whether the division instruction may trap on this divisor.
template <std::integral I>
__attribute__((host, device)) bool may_trap(I divisor) {
  return divisor == 0 || (math::signbit(divisor) && divisor == static_cast<I>(-1));
}

struct TruncDivide : PointwiseOp {
  static constexpr int cost = 10;

  template <class V>
    requires std::is_floating_point_v<math::Scalar<V>>
  __attribute__((host, device)) V operator()(V a, V b) const {
    return math::trunc(a / b);
  }

  template <std::integral I>
  __attribute__((host, device)) I operator()(I a, I b) const {
    return may_trap(b) ? math::multiply(a, b) : static_cast<I>(a / b);
  }

  template <class V>
  __attribute__((host, device)) Gradients<V, 2> backward(V /*grad*/, V /*y*/, V /*a*/, V /*b*/) const {
    return {V(0), V(0)};
  }
};

struct Fmod : PointwiseOp {
  static constexpr int cost = 30;

  template <class V>
    requires std::is_floating_point_v<math::Scalar<V>>
  __attribute__((host, device)) V operator()(V a, V b) const {
    return math::fmod(a, b);
  }

  template <std::integral I>
  __attribute__((host, device)) I operator()(I a, I b) const {
    return may_trap(b) ? I{0} : static_cast<I>(a % b);
  }

  template <class V>
  __attribute__((host, device)) Gradients<V, 2> backward(V grad, V /*y*/, V a, V b) const {
    return {grad, -grad * TruncDivide{}(a, b)};
  }
};

struct FloorDivide : PointwiseOp {
  static constexpr int cost = 40;

  /// floor(a / b) would be one too high where the quotient rounds up to a whole number, as 1 / 0.1 does.
  template <class V>
    requires std::is_floating_point_v<math::Scalar<V>>
  __attribute__((host, device)) V operator()(V a, V b) const {
    const V rest = math::fmod(a, b);
    const V nearly_whole = math::subtract(a, rest) / b - math::only_where(was_rounded_up(rest, b), V(1));
    const V below = math::floor(nearly_whole);
    const V whole = math::select(nearly_whole - below > V(0.5), below + V(1), below);
    const V quotient = a / b;
    return math::select(b == V(0), quotient, math::copysign(whole, quotient));
  }

  template <std::integral I>
  __attribute__((host, device)) I operator()(I a, I b) const {
    return math::subtract(TruncDivide{}(a, b), static_cast<I>(was_rounded_up(Fmod{}(a, b), b)));
  }

  template <class V>
  __attribute__((host, device)) Gradients<V, 2> backward(V /*grad*/, V /*y*/, V /*a*/, V /*b*/) const {
    return {V(0), V(0)};
  }
};

struct Remainder : PointwiseOp {
  static constexpr int cost = 35;

  template <class V>
    requires std::is_invocable_v<Fmod, V, V>
  __attribute__((host, device)) V operator()(V a, V b) const {
    const V rest = Fmod{}(a, b);
    return math::select(was_rounded_up(rest, b), math::add(rest, b), rest);
  }

  template <class V>
  __attribute__((host, device)) Gradients<V, 2> backward(V grad, V /*y*/, V a, V b) const {
    return {grad, -grad * FloorDivide{}(a, b)};
  }
};

/// A scalar that an integer type cannot hold is refused: unlike a sum, a quotient does not survive its wrapping.
template <class Op, class A, class B>
auto divide_whole(const char* op, const Op& functor, const A& a, const B& b) {
  using T = Common<A, B>;
  static_assert(!std::is_same_v<T, bool>, "bools have no whole quotient or remainder: cast them");
  if constexpr (Scalar<A>) stored_scalar<T>(op, a);
  if constexpr (Scalar<B>) stored_scalar<T>(op, b);
  return keeping_digits<T>(op, functor, a, b);
}

}  // namespace detail

/// a / b rounded toward zero, as C++ divides integers.
template <class A, class B>
  requires Operands<A, B>
auto trunc_divide(const A& a, const B& b) {
  return detail::divide_whole("trunc_divide", detail::TruncDivide{}, a, b);
}

/// a / b rounded down, as Python's `//`.
template <class A, class B>
  requires Operands<A, B>
auto floor_divide(const A& a, const B& b) {
  return detail::divide_whole("floor_divide", detail::FloorDivide{}, a, b);
}

/// What trunc_divide leaves over, with the sign of `a`.
template <class A, class B>
  requires Operands<A, B>
auto fmod(const A& a, const B& b) {
  return detail::divide_whole("fmod", detail::Fmod{}, a, b);
}

/// What floor_divide leaves over, with the sign of `b`.
template <class A, class B>
  requires Operands<A, B>
auto remainder(const A& a, const B& b) {
  return detail::divide_whole("remainder", detail::Remainder{}, a, b);
}

/// remainder, as in Python; for C++'s meaning, use fmod.
template <class A, class B>
  requires Operands<A, B>
auto operator%(const A& a, const B& b) {
  return tensorkit::remainder(a, b);
}

}  // namespace tensorkit

#pragma GCC diagnostic pop
