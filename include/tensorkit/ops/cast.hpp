#pragma once

// cast, detach, and `map` for one's own functors.

#include <type_traits>
#include <utility>

#include <tensorkit/core/element.hpp>
#include <tensorkit/ir/op.hpp>
#include <tensorkit/ops/operands.hpp>
#include <tensorkit/tensor/build.hpp>
#include <tensorkit/tensor/concepts.hpp>

namespace tensorkit {
namespace detail {

/// The type in which a plain functor gets an operand: a tensor's own, and the promoted type T for a scalar.
template <class X, class T>
struct OwnType : std::type_identity<Compute<T>> {};

template <Expression X, class T>
struct OwnType<X, T> : std::type_identity<Compute<typename X::value_type>> {};

}  // namespace detail

/// Converts, lazily. This rounds, as storing would; a float saturates to an integer's range, and NaN gives 0.
template <Element T, Expression E>
auto cast(const E& e) {
  return detail::rounded_to<T>("cast", e);
}

/// The values of `e`, through which no gradient passes.
template <Expression E>
auto detach(const E& e) {
  return detail::detached(e);
}

/// `functor(xs...)` for each element, broadcast and fused like any other op. See docs/extending.md.
///
/// A PointwiseOp or FloatingOp has its operands promoted to one type. Any other functor gets each tensor in its own
/// type if it accepts that. Either way 16-bit floats arrive as `float`.
template <class Functor, class... Xs>
  requires Operands<Xs...>
auto map(const Functor& functor, const Xs&... xs) {
  using T = detail::Common<Xs...>;
  const auto backend = detail::backend_of(xs...);
  static_assert(!detail::is_extended_lambda<Functor> || std::is_same_v<decltype(backend), const Cuda>,
                "a __host__ __device__ lambda can be mapped only on CUDA: use a plain lambda or a struct elsewhere");
  if constexpr (std::is_base_of_v<PointwiseOp, Functor>) {
    return detail::pointwise("map", functor, xs...);
  } else if constexpr (std::is_invocable_v<const Functor&, typename detail::OwnType<Xs, T>::type...>) {
    using Returned = std::invoke_result_t<const Functor&, typename detail::OwnType<Xs, T>::type...>;
    static_assert(Element<Returned>, "a functor must return an element type");
    return detail::apply<detail::DeclaredResult<Returned, T>>(
        "map", functor, detail::computed_as<typename detail::OwnType<Xs, T>::type>("map", xs, backend)...);
  } else {
    return detail::pointwise_in<T>("map", functor, xs...);
  }
}

}  // namespace tensorkit
