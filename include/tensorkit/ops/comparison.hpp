#pragma once

// Comparisons, and choosing by them: where, masked_fill, maximum, minimum, clamp.

#include <array>
#include <cmath>
#include <cstdint>
#include <limits>
#include <type_traits>

#include <tensorkit/core/element.hpp>
#include <tensorkit/ir/op.hpp>
#include <tensorkit/math/math.hpp>
#include <tensorkit/ops/operands.hpp>
#include <tensorkit/tensor/build.hpp>
#include <tensorkit/tensor/concepts.hpp>

#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wattributes"
#if defined(__clang__)
#pragma clang attribute push(__attribute__((always_inline)), apply_to = function(is_member))
#endif

namespace tensorkit {
namespace detail {

/// The base of the ops whose answer depends only on which of two values is the greater.
struct ComparisonOp : PointwiseOp {
  static constexpr bool compares = true;
};

struct Equal : ComparisonOp {
  template <class V>
  __attribute__((host, device)) math::Mask<V> operator()(V a, V b) const {
    return a == b;
  }
};

struct NotEqual : ComparisonOp {
  template <class V>
  __attribute__((host, device)) math::Mask<V> operator()(V a, V b) const {
    return a != b;
  }
};

struct Less : ComparisonOp {
  template <class V>
  __attribute__((host, device)) math::Mask<V> operator()(V a, V b) const {
    return a < b;
  }
};

struct LessEqual : ComparisonOp {
  template <class V>
  __attribute__((host, device)) math::Mask<V> operator()(V a, V b) const {
    return a <= b;
  }
};

struct Greater : ComparisonOp {
  template <class V>
  __attribute__((host, device)) math::Mask<V> operator()(V a, V b) const {
    return a > b;
  }
};

struct GreaterEqual : ComparisonOp {
  template <class V>
  __attribute__((host, device)) math::Mask<V> operator()(V a, V b) const {
    return a >= b;
  }
};

/// A comparison whose answer is `answer` everywhere if `is_known`.
template <class Comparison>
struct UnlessKnown : ComparisonOp {
  bool is_known;
  bool answer;

  template <class V>
  __attribute__((host, device)) math::Mask<V> operator()(V a, V b) const {
    if constexpr (std::is_integral_v<V>) {
      // nvcc would test both flags again for each lane.
      return (int{Comparison{}(a, b)} & int{!is_known}) | (int{is_known} & int{answer});
    } else {
      return is_known ? math::Mask<V>(answer) : Comparison{}(a, b);
    }
  }
};

/// A comparison of two 64-bit types, neither of which holds all values of the other.
template <class Comparison>
struct ByDifference : PointwiseOp {
  template <class A, class B>
  __attribute__((host, device)) math::Mask<A> operator()(A a, B b) const {
    return Comparison{}(ExactDifference{}(a, b), math::Rebind<double, A>(0));
  }
};

/// Compares integers or bools with a scalar by its value, which may have a fraction or lie outside their type. The
/// scalar is replaced with a neighbouring integer that gives the same answers, unless all answers are the same.
template <class Comparison, bool ScalarFirst, class E>
auto compare_with_scalar(const char* op, const E& e, long double scalar) {
  using T = std::conditional_t<Integer<typename E::value_type>, typename E::value_type, std::uint8_t>;
  const auto answer = [](int excess) { return ScalarFirst ? Comparison{}(0, excess) : Comparison{}(excess, 0); };
  UnlessKnown<Comparison> functor{{}, true, answer(1)};
  T bound = 0;
  if (std::isnan(scalar)) {
    functor.answer = std::is_same_v<Comparison, NotEqual>;
  } else if (scalar > std::numeric_limits<T>::max()) {
    functor.answer = answer(-1);
  } else if (scalar >= std::numeric_limits<T>::min()) {
    functor.is_known = scalar != std::floor(scalar) && answer(-1) == answer(1);
    bound = static_cast<T>(answer(0) == answer(-1) ? std::floor(scalar) : std::ceil(scalar));
  }
  if constexpr (ScalarFirst) {
    return pointwise_in<T>(op, functor, bound, e);
  } else {
    return pointwise_in<T>(op, functor, e, bound);
  }
}

/// Whether converting an operand to the promoted type T may change an integer.
template <class T, class X>
concept NarrowedBy = WideWhole<X> && (Floating<T> || (sizeof(typename X::value_type) == 8 &&
                                                      std::is_signed_v<T> != std::is_signed_v<typename X::value_type>));

template <class X>
concept LongWhole = Whole<X> && sizeof(typename X::value_type) == 8;

/// Integers are compared by their exact values, and 16-bit floats as they would be stored.
template <class Comparison, class A, class B>
auto compare(const char* op, const A& a, const B& b) {
  using T = Common<A, B>;
  if constexpr (Scalar<A> && Whole<B>) {
    return compare_with_scalar<Comparison, true>(op, b, static_cast<long double>(a));
  } else if constexpr (Whole<A> && Scalar<B>) {
    return compare_with_scalar<Comparison, false>(op, a, static_cast<long double>(b));
  } else if constexpr (!NarrowedBy<T, A> && !NarrowedBy<T, B>) {
    return pointwise_in<T>(op, Comparison{}, compared_as<T>(op, a), compared_as<T>(op, b));
  } else if constexpr (!LongWhole<A> && !LongWhole<B>) {
    return pointwise_in<double>(op, Comparison{}, as_stored(op, a), as_stored(op, b));
  } else {
    const auto backend = backend_of(a, b);
    return apply<bool>(op, ByDifference<Comparison>{}, as_64_bits(op, a, backend), as_64_bits(op, b, backend));
  }
}

struct SaturateToSigned : PointwiseOp {
  template <class V>
  __attribute__((host, device)) math::Rebind<std::int64_t, V> operator()(V x) const {
    return math::convert<std::int64_t>(math::minimum(x, V(math::detail::highest<std::int64_t>)));
  }
};

/// An operand of a maximum or a clamp in T. What an integer type cannot hold becomes its nearest value, rather than
/// wrapping.
template <class T, class X>
decltype(auto) bound_as([[maybe_unused]] const char* op, const X& x) {
  if constexpr (Scalar<X> && Integer<T>) {
    using Limits = std::numeric_limits<T>;
    return in_range<T>(x) ? static_cast<T>(x) : math::signbit(+x) ? Limits::min() : Limits::max();
  } else if constexpr (Integer<T> && NarrowedBy<T, X>) {
    return pointwise(op, SaturateToSigned{}, x);
  } else {
    return passed_as<T>(x);
  }
}

template <class Op, class... Xs>
auto bounded(const char* op, const Xs&... xs) {
  using T = Common<Xs...>;
  return piecewise<T, Op>(op, bound_as<T>(op, xs)...);
}

struct Where : PointwiseOp {
  static constexpr bool chooses = true;
  static constexpr std::array<std::uint32_t, 3> gradient_reads{0, 1, 1};

  template <class M, class V>
  __attribute__((host, device)) V operator()(M condition, V a, V b) const {
    return math::select(condition, a, b);
  }

  template <class M, class V>
  __attribute__((host, device)) Gradients<V, 3> backward(V grad, V /*y*/, M condition, V /*a*/, V /*b*/) const {
    return {V(0), math::only_where(condition, grad), math::only_where(!condition, grad)};
  }
};

/// `TieShare` is the part of the gradient that the first operand gets at a tie, in halves.
template <bool Greatest, int TieShare>
struct Extremum : PointwiseOp {
  static constexpr bool chooses = true;

  template <class V>
  __attribute__((host, device)) V operator()(V a, V b) const {
    return Greatest ? math::maximum(a, b) : math::minimum(a, b);
  }

  template <class V>
  __attribute__((host, device)) Gradients<V, 2> backward(V grad, V /*y*/, V a, V b) const {
    const auto a_loses = Greatest ? a < b : a > b;
    const auto b_loses = Greatest ? b < a : b > a;
    if constexpr (TieShare == 2) {
      return {math::only_where(b_loses || a == b, grad), math::only_where(a_loses, grad)};
    } else {
      const V share = math::select(a == b, grad * V(0.5), grad);
      return {math::only_where(!a_loses, share), math::only_where(!b_loses, share)};
    }
  }
};

struct Clamp : PointwiseOp {
  static constexpr bool chooses = true;

  template <class V>
  __attribute__((host, device)) V operator()(V x, V low, V high) const {
    // A pack tests its first operand for NaN, and the test of a constant bound leaves the loop.
    return math::minimum(high, math::maximum(low, x));
  }

  template <class V>
  __attribute__((host, device)) Gradients<V, 3> backward(V grad, V /*y*/, V x, V low, V high) const {
    return {math::only_where(x >= low && x <= high, grad), math::only_where(x < low && low < high, grad),
            math::only_where(x > high || high < low, grad)};
  }
};

/// The greater or lesser operand that is not NaN.
template <bool Greatest>
struct NumberExtremum : PointwiseOp {
  static constexpr bool chooses = true;

  template <class V>
  __attribute__((host, device)) static math::Mask<V> takes_first(V a, V b) {
    return (Greatest ? a >= b : a <= b) || math::isnan(b);
  }

  template <class V>
  __attribute__((host, device)) V operator()(V a, V b) const {
    return math::select(takes_first(a, b), a, b);
  }

  template <class V>
  __attribute__((host, device)) Gradients<V, 2> backward(V grad, V /*y*/, V a, V b) const {
    return {math::only_where(takes_first(a, b), grad), math::only_where(!takes_first(a, b), grad)};
  }
};

/// `a` where `condition` holds, and `b` elsewhere, as T.
template <class T, class C, class A, class B>
auto choose(const char* op, const C& condition, const A& a, const B& b) {
  const auto backend = backend_of(condition, a, b);
  const auto choice = [&]<class X>(const X& x) -> decltype(auto) {
    if constexpr (Scalar<X>) stored_scalar<T>(op, x);
    return computed_as<T>(op, passed_as<T>(x), backend);
  };
  return apply<T>(op, Where{}, lazy(op, condition), choice(a), choice(b));
}

}  // namespace detail

template <class A, class B>
  requires Operands<A, B>
auto eq(const A& a, const B& b) {
  return detail::compare<detail::Equal>("eq", a, b);
}

template <class A, class B>
  requires Operands<A, B>
auto ne(const A& a, const B& b) {
  return detail::compare<detail::NotEqual>("ne", a, b);
}

template <class A, class B>
  requires Operands<A, B>
auto lt(const A& a, const B& b) {
  return detail::compare<detail::Less>("lt", a, b);
}

template <class A, class B>
  requires Operands<A, B>
auto le(const A& a, const B& b) {
  return detail::compare<detail::LessEqual>("le", a, b);
}

template <class A, class B>
  requires Operands<A, B>
auto gt(const A& a, const B& b) {
  return detail::compare<detail::Greater>("gt", a, b);
}

template <class A, class B>
  requires Operands<A, B>
auto ge(const A& a, const B& b) {
  return detail::compare<detail::GreaterEqual>("ge", a, b);
}

template <class A, class B>
  requires Operands<A, B>
auto operator==(const A& a, const B& b) {
  return eq(a, b);
}

template <class A, class B>
  requires Operands<A, B>
auto operator!=(const A& a, const B& b) {
  return ne(a, b);
}

template <class A, class B>
  requires Operands<A, B>
auto operator<(const A& a, const B& b) {
  return lt(a, b);
}

template <class A, class B>
  requires Operands<A, B>
auto operator<=(const A& a, const B& b) {
  return le(a, b);
}

template <class A, class B>
  requires Operands<A, B>
auto operator>(const A& a, const B& b) {
  return gt(a, b);
}

template <class A, class B>
  requires Operands<A, B>
auto operator>=(const A& a, const B& b) {
  return ge(a, b);
}

/// `a` where `condition` holds, and `b` elsewhere. The other one gets no gradient, even if its own is not finite.
template <Expression C, Operand A, Operand B>
auto where(const C& condition, const A& a, const B& b) {
  static_assert(std::is_same_v<typename C::value_type, bool>, "where needs a bool condition, such as x != 0");
  return detail::choose<detail::Common<A, B>>("where", condition, a, b);
}

/// `value` where `mask` holds, and `x` elsewhere, in the type of `x`.
template <Expression E, Expression M, Operand X>
auto masked_fill(const E& x, const M& mask, const X& value) {
  static_assert(std::is_same_v<typename M::value_type, bool>, "masked_fill needs a bool mask, such as m != 0");
  return detail::choose<typename E::value_type>("masked_fill", mask, value, x);
}

/// NaN in either gives NaN. A tie splits the gradient.
template <class A, class B>
  requires Operands<A, B>
auto maximum(const A& a, const B& b) {
  return detail::bounded<detail::Extremum<true, 1>>("maximum", a, b);
}

template <class A, class B>
  requires Operands<A, B>
auto minimum(const A& a, const B& b) {
  return detail::bounded<detail::Extremum<false, 1>>("minimum", a, b);
}

/// Like maximum, but at the bound `x` gets all of the gradient.
template <Expression E, Operand Low>
auto clamp_min(const E& x, const Low& low) {
  return detail::bounded<detail::Extremum<true, 2>>("clamp_min", x, low);
}

template <Expression E, Operand High>
auto clamp_max(const E& x, const High& high) {
  return detail::bounded<detail::Extremum<false, 2>>("clamp_max", x, high);
}

/// `high` wins if it is below `low`. NaN stays.
template <Expression E, Operand Low, Operand High>
auto clamp(const E& x, const Low& low, const High& high) {
  return detail::bounded<detail::Clamp>("clamp", x, low, high);
}

/// Like maximum, but NaN only if both are. At a tie `a` gets all of the gradient.
template <class A, class B>
  requires Operands<A, B>
auto fmax(const A& a, const B& b) {
  return detail::bounded<detail::NumberExtremum<true>>("fmax", a, b);
}

template <class A, class B>
  requires Operands<A, B>
auto fmin(const A& a, const B& b) {
  return detail::bounded<detail::NumberExtremum<false>>("fmin", a, b);
}

}  // namespace tensorkit

#if defined(__clang__)
#pragma clang attribute pop
#endif
#pragma GCC diagnostic pop
