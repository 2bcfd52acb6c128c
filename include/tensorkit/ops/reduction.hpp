#pragma once

// Sums, products and moments. Each takes the dimensions to reduce, all by default, and then an optional `keepdim`.

#include <bit>
#include <cstdint>
#include <tuple>
#include <type_traits>

#include <tensorkit/autodiff/closed_form.hpp>
#include <tensorkit/core/element.hpp>
#include <tensorkit/ir/moment_reducers.hpp>
#include <tensorkit/ir/op.hpp>
#include <tensorkit/ir/product_reducer.hpp>
#include <tensorkit/ir/reducers.hpp>
#include <tensorkit/math/math.hpp>
#include <tensorkit/ops/arithmetic.hpp>
#include <tensorkit/ops/cast.hpp>
#include <tensorkit/ops/comparison.hpp>
#include <tensorkit/tensor/build.hpp>
#include <tensorkit/tensor/reduce.hpp>

#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wattributes"

namespace tensorkit {
namespace detail {

/// Integers and bools are summed as int64.
template <class T>
using Summed = std::conditional_t<Floating<T>, T, std::int64_t>;

template <class E>
auto sum_over(const char* op, const E& e, Over dims) {
  using T = Summed<typename E::value_type>;
  return reduce_with<T>(op, Sum<Compute<T>>{}, computed_as<T>(op, e, e.backend()), dims,
                        [](const auto& grad, const auto&, const auto&) { return grad; });
}

/// An integer type whose values `float` would round.
template <class T>
concept WideInteger = Integer<T> && sizeof(T) >= 4;

/// The floating type in which the moments of T are taken.
template <class T>
using MomentOf = std::conditional_t<WideInteger<T>, double, AtLeastFloating<T>>;

/// One slot of values of T, from one that may be wider.
template <class T, class E>
auto narrowed_to(const char* op, const E& e) {
  if constexpr (std::is_same_v<T, typename E::value_type>) {
    return e;
  } else {
    return staged(op, typed_as<T>(op, e));
  }
}

/// `e` in the type of its moments, for an op that ignores a shift of the row. Wide integers are first measured from
/// the row's greatest, which is exact.
template <class E>
auto up_to_shift(const char* op, const E& e, Over row) {
  using T = typename E::value_type;
  if constexpr (WideInteger<T>) {
    const auto greatest = reduce_stage<T>(op, Extreme<Compute<T>, true>{}, e, row.kept());
    return 0 - typed_as<double>(op, pointwise_in<std::uint64_t>(op, Subtract{}, greatest, e));
  } else {
    return typed_as<AtLeastFloating<T>>(op, e);
  }
}

/// A power of two that is at least `count`. Dividing a sum of that many by it is exact, and keeps it in range.
inline double bound_on_count(std::int64_t count) {
  return static_cast<double>(std::bit_ceil(static_cast<std::uint64_t>(count)));
}

/// `reducer` gives the sum over `divisor`.
template <class Reducer, class E>
auto sum_divided(const char* op, const Reducer& reducer, const E& e, Over dims, double divisor) {
  using T = MomentOf<typename E::value_type>;
  const auto quotient =
      reduce_with<T>(op, reducer, computed_as<T>(op, e, e.backend()), dims,
                     [divisor](const auto& grad, const auto&, const auto&) { return grad * (1 / divisor); });
  return narrowed_to<AtLeastFloating<typename E::value_type>>(op, quotient);
}

template <class E>
auto sum_divided(const char* op, const E& e, Over dims, double divisor) {
  using V = Compute<MomentOf<typename E::value_type>>;
  return sum_divided(op, SumOver<V>::of(dims.count(e.shape()), divisor), e, dims, divisor);
}

/// The same for losses, from which nobody subtracts their mean. So it need not be exact if they are all equal.
template <class E>
auto total_of_losses(const char* op, const E& losses, double divisor) {
  using V = Compute<MomentOf<typename E::value_type>>;
  return sum_divided(op, PlainMean<V>{static_cast<V>(divisor)}, losses, {first_members(losses.dim()), false}, divisor);
}

template <class E>
auto mean_over(const char* op, const E& e, Over dims) {
  return sum_divided(op, e, dims, static_cast<double>(dims.count(e.shape())));
}

/// One of two numbers that together give a product of any size: its value without the exponent, or its logarithm to the
/// radix. The exponent itself would not do, since another order of the factors may share it out differently.
template <class V>
struct PartOfProduct : Product<V> {
  V takes_logarithm;  // 0 or 1; not a bool, so that equal reducers have equal bytes

  __attribute__((host, device)) static V logarithm_of(V value) {
    return math::log2(math::abs(value)) / Product<V>::log2_of_radix;
  }

  __attribute__((host, device)) V finish(const typename Product<V>::State& state) const {
    return takes_logarithm != 0 ? state.exponent + logarithm_of(state.value) : state.value;
  }
};

/// The exponent that goes with those two.
struct ExponentOfProduct : PointwiseOp {
  template <class V>
  __attribute__((host, device)) V operator()(V value, V logarithm) const {
    return math::round(logarithm - PartOfProduct<V>::logarithm_of(value));
  }
};

/// `grad` times all factors but `x`, given how many are 0, and the value and exponent of the product of the rest.
struct ProductOfOthers : PointwiseOp {
  template <class V>
  __attribute__((host, device)) V operator()(V grad, V x, V zeros, V value, V exponent) const {
    using P = Product<V>;
    const math::Mask<V> is_zero = x == V(0);
    const auto own = P::split(math::select(is_zero, V(1), x));
    const auto others = P::combine({value, exponent}, {V(1) / own.value, -own.exponent});
    const math::Mask<V> meets_zero = zeros > math::only_where(is_zero, V(1));
    const auto factor = P::split(math::select(meets_zero, grad * V(0), grad));
    return math::only_where(grad != V(0), P::finish(P::combine(others, factor)));
  }
};

template <class E>
auto product_over(const char* op, const E& e, Over dims) {
  using T = Summed<typename E::value_type>;
  const auto rule = [op, row = dims.kept()]<class G>(const G& grad, const auto& factors, const auto&) {
    using V = Compute<typename G::value_type>;
    const auto x = typed_as<V>(op, factors);
    const auto part = [&](V which) {
      return reduce_stage<V>(op, PartOfProduct<V>{{}, which}, where(x == 0, 1, x), row);
    };
    const auto value = part(0);
    const auto exponent = pointwise(op, Each<ExponentOfProduct, G>{}, value, part(1));
    return pointwise_in<V>(op, Each<ProductOfOthers, G>{}, grad, x, sum_over(op, typed_as<V>(op, x == 0), row), value,
                           exponent);
  };
  return reduce_with<T>(op, Product<Compute<T>>{}, computed_as<T>(op, e, e.backend()), dims, rule);
}

/// x / 2 + offset, less a correction if there is one.
struct HalfDeviation : PointwiseOp {
  template <class V>
  __attribute__((host, device)) V operator()(V x, V offset) const {
    return math::fma(x, V(0.5), offset);
  }

  template <class V>
  __attribute__((host, device)) V operator()(V x, V offset, V correction) const {
    return math::subtract((*this)(x, offset), correction);
  }
};

/// -mean / 2. Gradients do not pass.
template <class E>
auto centring_offset(const char* op, const E& x, Over row) {
  return sum_divided(op, detached(x), row.kept(), -2 * static_cast<double>(row.count(x.shape())));
}

/// (x - mean) / 2, which unlike the whole difference cannot overflow. It is exactly 0 in a constant row. `mean_of`
/// takes the mean of a row. Gradients do not pass.
template <class E, class Offset, class Mean>
auto half_deviations(const char* op, const E& x, const Offset& offset, [[maybe_unused]] const Mean& mean_of) {
  auto rough = pointwise(op, HalfDeviation{}, detached(x), offset);
  if constexpr (NarrowFloat<typename E::value_type>) {
    return rough;
  } else {
    // The mean has no more digits than the values, so in a nearly constant row its rounding would rival the deviations.
    return pointwise(op, HalfDeviation{}, detached(x), offset, mean_of(rough));
  }
}

/// A function that takes the mean of each row, and keeps its dimensions.
struct RowMean {
  const char* op;
  Over row;

  template <class E>
  auto operator()(const E& e) const {
    return mean_over(op, e, row.kept());
  }
};

/// Half the root of a variance, which is finite even where the whole overflows. Gradients do not pass.
template <class E>
auto half_stddev(const char* op, const E& x, Over row, double freedom) {
  using T = typename E::value_type;
  return reduce_stage<T>(op, Variance<Compute<T>>{{}, static_cast<Compute<T>>(4 * freedom), 1}, detached(x),
                         row.kept());
}

/// `grad` times the derivative of a variance or its root. `spread` is half that root, or 1 for a variance.
struct VarianceSlope : PointwiseOp {
  template <class V>
  __attribute__((host, device)) V operator()(V grad, V half_deviation, V spread, V scale) const {
    return math::only_where(grad != V(0) && spread != V(0), half_deviation / spread * (grad * scale));
  }
};

/// With `BesideMean`, it is no root, and a MeanOfMoments of the same values comes free with it.
template <bool BesideMean = false, class E>
auto variance_over(const char* op, const E& e, Over dims, double correction, bool root) {
  using T = MomentOf<typename E::value_type>;
  using V = Compute<T>;
  const double freedom = math::maximum(static_cast<double>(dims.count(e.shape())) - correction, 0.0);
  const auto rule = [=, row = dims.kept()]<class G>(const G& grad, const auto& x, const auto&) {
    const auto spread = either(
        root, [&] { return half_stddev(op, x, row, freedom); }, [&] { return constant_stage<T>(op, 1, x.backend()); });
    const auto halves = half_deviations(op, x, centring_offset(op, x, row), RowMean{op, row});
    return pointwise(op, Each<VarianceSlope, G>{}, grad, halves, spread, (root ? 1 : 4) / freedom);
  };
  const auto reducer = [&] {
    if constexpr (BesideMean) {
      return VarianceBesideMean<V>{{}, static_cast<V>(freedom)};
    } else {
      return Variance<V>{{}, static_cast<V>(freedom), static_cast<V>(root)};
    }
  }();
  return narrowed_to<AtLeastFloating<typename E::value_type>>(
      op, reduce_with<T>(op, reducer, up_to_shift(op, e, dims), dims, rule));
}

/// A reducer's own `backward(grad, y, x)` as a pointwise op.
template <class Reducer, class V>
struct ReducerBackward {
  Reducer reducer;

  __attribute__((host, device)) V operator()(V grad, V y, V x) const { return reducer.backward(grad, y, x); }
};

}  // namespace detail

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
  if constexpr (Floating<typename E::value_type>) {
    const detail::MeanOfMoments<detail::Compute<typename E::value_type>> mean;
    return std::make_tuple(detail::variance_over<true>("var_mean", e, over, options.correction, false),
                           detail::sum_divided("var_mean", mean, e, over, static_cast<double>(over.count(e.shape()))));
  } else {
    return std::make_tuple(detail::variance_over("var_mean", e, over, options.correction, false),
                           detail::mean_over("var_mean", e, over));
  }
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
    return where(detail::typed_as<V>("reduce", grad) == 0, 0,
                 detail::pointwise_in<V>("reduce", detail::ReducerBackward<Reducer, V>{reducer}, grad, y, x));
  };
  return detail::reduce_with<T>("reduce", reducer, e, detail::over("reduce", e, dims, keep), rule);
}

}  // namespace tensorkit

#pragma GCC diagnostic pop
