#pragma once

// Sums, products and moments. Each takes the dimensions to reduce, all by default, and then an optional `keepdim`.

#include <cstdint>
#include <tuple>
#include <type_traits>

#include <tensorkit/core/element.hpp>
#include <tensorkit/expr/build.hpp>
#include <tensorkit/expr/reduce.hpp>
#include <tensorkit/ops/arithmetic.hpp>
#include <tensorkit/ops/cast.hpp>
#include <tensorkit/ops/comparison.hpp>
#include <tensorkit/ops/reducers.hpp>

#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wattributes"

namespace tensorkit {
namespace detail {

/// The first member of a struct of options, which keeps `{0}` from meaning it.
struct ByName {
  explicit ByName() = default;
};

/// Integers and bools are summed as int64.
template <class T>
using Summed = std::conditional_t<Floating<T>, T, std::int64_t>;

template <class E>
auto sum_over(const char* op, const E& e, Over dims) {
  using T = Summed<typename E::value_type>;
  return reduce_with<T>(op, Sum<Compute<T>>{}, computed_as<T>(op, e, e.backend()), dims,
                        [](const auto& grad, const auto&, const auto&) { return grad; });
}

template <class E>
auto sum_divided(const char* op, const E& e, Over dims, double divisor) {
  using T = AtLeastFloating<typename E::value_type>;
  return reduce_with<T>(op, SumOver<Compute<T>>{{}, static_cast<Compute<T>>(divisor)},
                        computed_as<T>(op, e, e.backend()), dims,
                        [divisor](const auto& grad, const auto&, const auto&) { return grad * (1 / divisor); });
}

template <class E>
auto mean_over(const char* op, const E& e, Over dims) {
  return sum_divided(op, e, dims, static_cast<double>(dims.count(e.shape())));
}

template <class E>
auto product_over(const char* op, const E& e, Over dims) {
  using T = Summed<typename E::value_type>;
  const auto rule = [op, over = dims.kept()](const auto& grad, const auto& x, const auto& y) {
    const auto zeros = sum_over(op, x == 0, over);
    const auto of_the_rest = reduce_stage<T>(op, Product<Compute<T>>{}, where(x == 0, 1, x), over);
    return where(grad == 0, 0, grad * where(x == 0, where(zeros == 1, of_the_rest, 0), y / x));
  };
  return reduce_with<T>(op, Product<Compute<T>>{}, computed_as<T>(op, e, e.backend()), dims, rule);
}

template <class E>
auto variance_over(const char* op, const E& e, Over dims, double correction, bool root) {
  using T = AtLeastFloating<typename E::value_type>;
  using V = Compute<T>;
  const double freedom = math::maximum(static_cast<double>(dims.count(e.shape())) - correction, 0.0);
  const auto rule = [=, over = dims.kept()](const auto& grad, const auto& x, const auto& y) {
    const auto scale = either(
        root, [&] { return staged(op, where(y == 0, 0, grad / y / freedom)); },
        [&] { return staged(op, grad * (2 / freedom)); });
    return where(grad == 0, 0, scale * (x - mean_over(op, x, over)));
  };
  return reduce_with<T>(op, Variance<V>{static_cast<V>(freedom), static_cast<V>(root)},
                        computed_as<T>(op, e, e.backend()), dims, rule);
}

/// A reducer's own `backward(grad, y, x)` as a pointwise op.
template <class Reducer, class V>
struct ReducerBackward {
  Reducer reducer;

  __attribute__((host, device)) V operator()(V grad, V y, V x) const { return reducer.backward(grad, y, x); }
};

}  // namespace detail

struct VarOptions {
  detail::ByName by_name = detail::ByName();
  /// Subtracted from the count: 1 for the unbiased estimate, 0 for the mean squared distance.
  double correction = 1;
};

/// Integers and bools give int64. No elements give 0.
template <Expression E>
auto sum(const E& e, const Dims& dims = detail::all_dims, KeepDim keep = detail::dropdim) {
  return detail::sum_over("sum", e, detail::over("sum", e, dims, keep));
}

/// Integers and bools give int64. No elements give 1.
template <Expression E>
auto prod(const E& e, const Dims& dims = detail::all_dims, KeepDim keep = detail::dropdim) {
  return detail::product_over("prod", e, detail::over("prod", e, dims, keep));
}

/// Integers and bools give float. No elements give NaN.
template <Expression E>
auto mean(const E& e, const Dims& dims = detail::all_dims, KeepDim keep = detail::dropdim) {
  return detail::mean_over("mean", e, detail::over("mean", e, dims, keep));
}

template <Expression E>
auto var(const E& e, const Dims& dims, VarOptions options, KeepDim keep = detail::dropdim) {
  return detail::variance_over("var", e, detail::over("var", e, dims, keep), options.correction, false);
}

template <Expression E>
auto var(const E& e, const Dims& dims = detail::all_dims, KeepDim keep = detail::dropdim) {
  return var(e, dims, VarOptions{}, keep);
}

template <Expression E>
auto var(const E& e, VarOptions options) {
  return var(e, detail::all_dims, options);
}

/// PyTorch's `std`.
template <Expression E>
auto stddev(const E& e, const Dims& dims, VarOptions options, KeepDim keep = detail::dropdim) {
  return detail::variance_over("stddev", e, detail::over("stddev", e, dims, keep), options.correction, true);
}

template <Expression E>
auto stddev(const E& e, const Dims& dims = detail::all_dims, KeepDim keep = detail::dropdim) {
  return stddev(e, dims, VarOptions{}, keep);
}

template <Expression E>
auto stddev(const E& e, VarOptions options) {
  return stddev(e, detail::all_dims, options);
}

/// A tuple of `var` and `mean`. Evaluated together they share one read.
template <Expression E>
auto var_mean(const E& e, const Dims& dims, VarOptions options, KeepDim keep = detail::dropdim) {
  const detail::Over over = detail::over("var_mean", e, dims, keep);
  return std::make_tuple(detail::variance_over("var_mean", e, over, options.correction, false),
                         detail::mean_over("var_mean", e, over));
}

template <Expression E>
auto var_mean(const E& e, const Dims& dims = detail::all_dims, KeepDim keep = detail::dropdim) {
  return var_mean(e, dims, VarOptions{}, keep);
}

template <Expression E>
auto var_mean(const E& e, VarOptions options) {
  return var_mean(e, detail::all_dims, options);
}

/// Reduces with one's own reducer: `identity()`, `accumulate(state, x)`, `combine(a, b)` and `finish(state)`, of which
/// `combine` must be associative and commutative. See docs/extending.md.
template <class Reducer, Expression E>
auto reduce(const Reducer& reducer, const E& e, const Dims& dims = detail::all_dims, KeepDim keep = detail::dropdim) {
  using State = detail::StateOf<Reducer>;
  static_assert(std::is_trivially_copyable_v<State> && sizeof(State) <= 256 && alignof(State) <= 16,
                "a reducer's state must be trivially copyable, and at most 256 bytes");
  using Returned = decltype(detail::finish(reducer, reducer.identity(), 0));
  static_assert(Element<Returned>, "a reducer's finish must return an element type");
  using T = detail::DeclaredResult<Returned, typename E::value_type>;
  const auto rule = [reducer]<class X>(const auto& grad, const X& x, const auto& y) {
    using V = detail::Compute<typename X::value_type>;
    static_assert(
        requires(V v) { reducer.backward(v, v, v); },
        "this reducer cannot be differentiated: give it backward(grad, y, x), or detach its operand");
    return where(grad == 0, 0,
                 detail::pointwise_in<V>("reduce", detail::ReducerBackward<Reducer, V>{reducer}, grad, y, x));
  };
  return detail::reduce_with<T>("reduce", reducer, e, detail::over("reduce", e, dims, keep), rule);
}

}  // namespace tensorkit

#pragma GCC diagnostic pop
