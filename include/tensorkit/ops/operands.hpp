#pragma once

// How ops that compare, or that cancel, take their operands: 16-bit values as they would be stored, and integers by
// their exact values.

#include <cstddef>
#include <cstdint>
#include <limits>
#include <type_traits>
#include <utility>

#include <tensorkit/core/element.hpp>
#include <tensorkit/ir/conversion.hpp>
#include <tensorkit/ir/op.hpp>
#include <tensorkit/math/math.hpp>
#include <tensorkit/tensor/build.hpp>
#include <tensorkit/tensor/concepts.hpp>

#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wattributes"

namespace tensorkit::detail {

template <class X>
concept Unrounded = Expression<X> && is_unrounded<FormulaOf<X>>;

/// An expression of integers or bools.
template <class X>
concept Whole = Expression<X> && !Floating<typename X::value_type>;

/// An expression of integers, some of which `float` does not hold.
template <class X>
concept WideWhole = Whole<X> && (sizeof(typename X::value_type) >= 4);

/// An operand with the values that storing it would give. Only a computed 16-bit expression changes.
template <class X>
decltype(auto) as_stored([[maybe_unused]] const char* op, const X& x) {
  if constexpr (Unrounded<X>) {
    using T = typename Plain<typename X::value_type>::type;
    return pointwise_in<T>(op, RoundTo<T>{}, x);
  } else {
    return x;
  }
}

/// An operand of a comparison in T. As in PyTorch a scalar is rounded to T first, so `half(0.1) == 0.1`.
template <class T, class X>
decltype(auto) compared_as([[maybe_unused]] const char* op, const X& x) {
  if constexpr (Scalar<X> && NarrowFloat<T>) {
    return T(x);
  } else {
    return as_stored(op, x);
  }
}

/// An operand with the values that storing it as T would give.
template <class T, class X>
auto rounded_to([[maybe_unused]] const char* op, const X& x) {
  if constexpr (Scalar<X>) {
    return stored_scalar<T>(op, x);
  } else {
    return as_stored(op, typed_as<T>(op, x));
  }
}

/// An operand that an op may pass on as a result of type T. A scalar takes a form that storing then rounds only once.
template <class T, class X>
decltype(auto) passed_as(const X& x) {
  if constexpr (Scalar<X> && NarrowFloat<T>) {
    return round_to_odd_float(x);
  } else {
    return x;
  }
}

#if defined(__clang__)
#pragma clang attribute push(__attribute__((always_inline)), apply_to = function(is_member))
#endif

/// `Op`, whose gradient sees the operands with a bit in `Rounded` as they would be stored in T.
template <class T, class Op, unsigned Rounded>
struct GradientAsStored : Op {
  template <class V, class... Vs>
  __attribute__((host, device)) auto backward(V grad, V y, Vs... xs) const {
    return backward_of(std::index_sequence_for<Vs...>{}, grad, y, xs...);
  }

 private:
  template <std::size_t... K, class V, class... Vs>
  __attribute__((host, device)) auto backward_of(std::index_sequence<K...> /*places*/, V grad, V y, Vs... xs) const {
    return Op::backward(grad, y, ((Rounded >> K & 1) != 0 ? RoundTo<T>{}(xs) : xs)...);
  }
};

/// a - b as a double, for operands that are each a 64-bit integer or a double. Its sign is exact, and it is zero only
/// if they are equal.
struct ExactDifference {
  template <class A, class B>
  __attribute__((host, device)) math::Rebind<double, A> operator()(A a, B b) const {
    const auto x = split(a);
    const auto y = split(b);
    return math::add(math::subtract(x.high, y.high), math::subtract(x.low, y.low));
  }

 private:
  template <class D>
  struct Halves {
    D high;
    D low;
  };

  template <class V>
  __attribute__((host, device)) static Halves<math::Rebind<double, V>> split(V x) {
    using D = math::Rebind<double, V>;
    if constexpr (std::is_same_v<V, D>) {
      return {x, D(0)};
    } else {
      const V low = math::only_where(math::abs(math::convert<double>(x)) >= D(0x1p53), V(x & V(0x7ff)));
      return {math::convert<double>(V(x ^ low)), math::convert<double>(low)};
    }
  }
};

#if defined(__clang__)
#pragma clang attribute pop
#endif

/// An operand as a Lazy of the 64-bit type that holds its stored values.
template <class X, class B>
auto as_64_bits(const char* op, const X& x, const B& backend) {
  using T = typename std::conditional_t<Scalar<X>, std::type_identity<X>, PromoteTensors<bool, X>>::type;
  using Wide = std::conditional_t<kind_of<T> == Kind::floating, double,
                                  std::conditional_t<std::is_signed_v<T>, std::int64_t, std::uint64_t>>;
  return computed_as<Wide>(op, as_stored(op, x), backend);
}

template <class T, class X>
concept StoredAs = Expression<X> && is_rounded_to<T, FormulaOf<X>>;

template <class T, class... Xs>
constexpr unsigned operands_not_stored_as() {
  unsigned found = 0;
  unsigned bit = 1;
  ((found |= StoredAs<T, Xs> ? 0 : bit, bit <<= 1), ...);
  return found;
}

/// `Op` in T, for an op that is continuous, but has kinks where it compares the operands with a bit in `Compared`.
/// Rounding keeps order, so a 16-bit maximum or bound stores the same value whether or not its operands were rounded.
/// Only its gradient need round them, and `x - maximum(x, y)` never exceeds 0.
template <class T, class Op, unsigned Compared = ~0U, class... Xs>
auto piecewise(const char* op, const Xs&... xs) {
  constexpr unsigned rounded = Compared & operands_not_stored_as<T, Xs...>();
  if constexpr (!NarrowFloat<T>) {
    return pointwise_in<T>(op, Op{}, as_stored(op, xs)...);
  } else if constexpr (rounded == 0) {
    return pointwise_in<T>(op, Op{}, xs...);
  } else {
    return pointwise_in<T>(op, GradientAsStored<typename Plain<T>::type, Op, rounded>{}, xs...);
  }
}

/// `pointwise_in`, for an op whose result may depend on an integer's last digits, as a difference or remainder does.
/// Where promotion would take a wide integer as `float`, it computes in `double` and rounds the result.
template <class T, class Op, class... Xs>
auto keeping_digits(const char* op, const Op& functor, const Xs&... xs) {
  if constexpr (std::is_same_v<T, float> && (WideWhole<Xs> || ...)) {
    return typed_as<float>(op, pointwise_in<double>(op, functor, xs...));
  } else {
    return pointwise_in<T>(op, functor, xs...);
  }
}

}  // namespace tensorkit::detail

#pragma GCC diagnostic pop
