#pragma once

// Vector norms, and what is built on them.

#include <cmath>

#include <tensorkit/core/element.hpp>
#include <tensorkit/core/error.hpp>
#include <tensorkit/expr/build.hpp>
#include <tensorkit/expr/op.hpp>
#include <tensorkit/expr/reduce.hpp>
#include <tensorkit/grad/closed_form.hpp>
#include <tensorkit/math/math.hpp>
#include <tensorkit/ops/arithmetic.hpp>
#include <tensorkit/ops/comparison.hpp>
#include <tensorkit/ops/extrema.hpp>
#include <tensorkit/ops/logical.hpp>
#include <tensorkit/ops/reducers.hpp>
#include <tensorkit/ops/reduction.hpp>
#include <tensorkit/ops/rounding.hpp>

#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wattributes"

namespace tensorkit {
namespace detail {

/// |x|^p, where 0^0 is 0.
template <class S>
struct NormTerm : PointwiseOp {
  S p;

  template <class V>
  __attribute__((host, device)) V operator()(V x) const {
    if (p == 0) return math::only_where(x != V(0), V(1));
    return p == 1 ? math::abs(x) : math::pow(math::abs(x), V(p));
  }
};

template <class S>
struct RootOfSum : Sum<S> {
  S p;

  __attribute__((host, device)) S finish(S total) const {
    if (p == 2) return math::sqrt(total);
    return p == 0 || p == 1 ? total : math::pow(total, 1 / p);
  }
};

/// Whether `x` is one of the elements that set `y`, a norm of infinite order.
struct SetsNorm : PointwiseOp {
  template <class V>
  __attribute__((host, device)) math::Mask<V> operator()(V x, V y) const {
    return math::abs(x) == y || math::isnan(x);
  }
};

/// The derivative of the norm `y` for its element `x`, before ties share it.
template <class S>
struct NormSlope : PointwiseOp {
  S p;

  template <class V>
  __attribute__((host, device)) V operator()(V x, V y) const {
    if (p == 0) return V(0);
    V slope(1);
    if (p == 2) {
      slope = math::abs(x) / y;
    } else if (math::isinf(p)) {
      slope = math::only_where(SetsNorm{}(x, y), slope);
    } else if (p != 1) {
      slope = math::pow(math::abs(x) / y, V(p - 1));
    }
    return math::only_where(x != V(0) && y != V(0), math::copysign(slope, x));
  }
};

/// The norm of order 2, for callers that need no other order compiled. Keeps its dimensions.
template <class E>
auto euclidean_norm(const char* op, const E& x, Over dims) {
  using T = typename E::value_type;
  const auto plain = detached(x);
  const auto y = reduce_stage<T>(op, RootOfSum<Compute<T>>{{}, 2}, square(plain), dims.kept());
  return with_pullback(y, x, [=](const auto& grad) { return chained(where(y == 0 || grad == 0, 0, grad / y), plain); });
}

template <class E>
auto norm_over(const char* op, const E& e, double p, Over dims) {
  using T = AtLeastFloating<typename E::value_type>;
  using S = Compute<T>;
  const auto order = static_cast<S>(p);
  const bool is_extreme = std::isinf(order);
  if (std::isnan(p)) fail<ValueError>(op, "the order p must be a number, not NaN");
  if (is_extreme || p < 0) require_elements(op, e.shape(), dims);
  const auto real = typed_as<T>(op, e);
  const auto x = detached(real);
  const Over row = dims.kept();
  const auto root_of_sum = [&](const auto& terms) { return reduce_stage<T>(op, RootOfSum<S>{{}, order}, terms, row); };
  const auto extreme = [&] {
    return either(
        p > 0, [&] { return extreme_stage<true>(op, abs(x), row); },
        [&] { return extreme_stage<false>(op, abs(x), row); });
  };
  const auto summed = [&] {
    return either(
        p == 2, [&] { return root_of_sum(square(x)); },
        [&] { return root_of_sum(pointwise(op, NormTerm<S>{{}, order}, x)); });
  };
  const auto y = either(is_extreme, extreme, summed);
  const auto rule = [=]<class G>(const G& grad) {
    const auto ties = [&] { return sum_over(op, pointwise(op, Each<SetsNorm, G>{}, x, y), row); };
    const auto share = either(is_extreme, [&] { return staged(op, grad / ties()); }, [&] { return grad; });
    return chained(share, pointwise(op, Each<NormSlope<S>, G>{{}, order}, x, y));
  };
  return drop_reduced(with_pullback(y, real, rule), dims);
}

}  // namespace detail

/// sum(|e|^p)^(1/p). Order 0 counts what is not zero, and the infinite orders give the greatest and least |e|. The
/// gradient is 0 where an element or the norm is 0.
template <Expression E>
auto norm(const E& e, double p = 2, const Dims& dims = detail::all_dims, KeepDim keep = detail::dropdim) {
  return detail::norm_over("norm", e, p, detail::over("norm", e, dims, keep));
}

/// x / max(norm(x, p, dims), eps).
template <Expression E>
auto normalize(const E& x, double p = 2, const Dims& dims = 1, double eps = 1e-12) {
  return x / clamp_min(detail::norm_over("normalize", x, p, detail::over("normalize", x, dims, keepdim)), eps);
}

/// sum(a * b) / max(norm(a), eps) / max(norm(b), eps) along `dim`, once `a` and `b` are broadcast together.
template <Expression A, Expression B>
auto cosine_similarity(const A& a, const B& b, detail::Extent dim = 1, double eps = 1e-8) {
  using namespace detail;
  using T = AtLeastFloating<Common<A, B>>;
  constexpr const char* op = "cosine_similarity";
  const Shape shape = broadcast_shapes(op, a.shape(), b.shape());
  const auto x = typed_as<T>(op, a).expand(shape);
  const auto y = typed_as<T>(op, b).expand(shape);
  const Over row = over(op, x, dim.value, dropdim);
  const auto length = [&](const auto& v) { return clamp_min(euclidean_norm(op, v, row), eps); };
  return drop_reduced(sum_over(op, x * y, row.kept()) / length(x) / length(y), row);
}

}  // namespace tensorkit

#pragma GCC diagnostic pop
