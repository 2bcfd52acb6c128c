#pragma once

// Vector norms, and what is built on them.

#include <cmath>

#include <tensorkit/autodiff/closed_form.hpp>
#include <tensorkit/core/element.hpp>
#include <tensorkit/core/error.hpp>
#include <tensorkit/ir/moment_reducers.hpp>
#include <tensorkit/ir/op.hpp>
#include <tensorkit/ir/reducers.hpp>
#include <tensorkit/ir/rescaled.hpp>
#include <tensorkit/math/math.hpp>
#include <tensorkit/ops/arithmetic.hpp>
#include <tensorkit/ops/comparison.hpp>
#include <tensorkit/ops/extrema.hpp>
#include <tensorkit/ops/logical.hpp>
#include <tensorkit/ops/reduction.hpp>
#include <tensorkit/ops/rounding.hpp>
#include <tensorkit/tensor/build.hpp>
#include <tensorkit/tensor/reduce.hpp>

#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wattributes"

namespace tensorkit {
namespace detail {

/// What the elements of a norm are divided by: the one that dominates, unless that settles the norm alone.
template <class V>
__attribute__((host, device)) V norm_unit(V dominant) {
  return math::select(dominant == V(0) || math::isinf(dominant), V(1), dominant);
}

/// (|x| / unit)^p, where 0^0 is 0.
template <class S>
struct NormTerm : PointwiseOp {
  S p;

  template <class V>
  __attribute__((host, device)) V operator()(V x, V dominant) const {
    if (p == 0) return math::only_where(x != V(0), V(1));
    return p == 1 ? math::abs(x) : math::pow(math::abs(x) / norm_unit(dominant), V(p));
  }
};

/// The norm that has this total of terms, with factors `before` and `after` the root.
template <class S>
struct NormOfTotal : PointwiseOp {
  S p;
  S before;
  S after;

  template <class V>
  __attribute__((host, device)) V operator()(V total, V dominant) const {
    return (p == 0 || p == 1 ? total : math::pow(total * before, V(1 / p))) * (norm_unit(dominant) * after);
  }
};

/// Whether `x` is one of the elements that set `y`, a norm of infinite order.
struct SetsNorm : PointwiseOp {
  template <class V>
  __attribute__((host, device)) math::Mask<V> operator()(V x, V y) const {
    return math::abs(x) == y || math::isnan(x);
  }
};

/// A factor that brings a norm back into range if only its number of elements took it out.
inline constexpr double norm_shrinkage = 0x1p-64;

/// The derivative of the norm `y` for its element `x`, before ties share it. `shrunk` is the norm times its shrinkage.
template <class S>
struct NormSlope : PointwiseOp {
  S p;

  template <class V>
  __attribute__((host, device)) V operator()(V x, V y, V shrunk) const {
    if (p == 0) return V(0);
    const math::Mask<V> overflowed = math::isinf(y);
    const V part = math::select(overflowed, math::abs(x) * V(norm_shrinkage), math::abs(x));
    const V whole = math::select(overflowed, shrunk, y);
    V slope(1);
    if (p == 2) {
      slope = part / whole;
    } else if (math::isinf(p)) {
      slope = math::only_where(SetsNorm{}(x, y), slope);
    } else if (p != 1) {
      // A ratio may leave the range although its power does not. The ratio of the roots stays inside.
      const V ratio = part / whole;
      const math::Mask<V> is_normal = ratio >= V(SafeRange<V>::least_unit) && math::isfinite(ratio);
      slope = math::pow(math::select(is_normal, ratio, math::sqrt(part) / math::sqrt(whole)),
                        math::select(is_normal, V(p - 1), V(2 * (p - 1))));
    }
    return math::only_where(x != V(0) && y != V(0), math::copysign(slope, x));
  }
};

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
  const auto extreme = [&] {
    return either(
        p > 0, [&] { return reduce_stage<T>(op, Extreme<S, true>{}, abs(x), row); },
        [&] { return reduce_stage<T>(op, Extreme<S, false>{}, abs(x), row); });
  };
  const auto of_powers = [&](S factor) {
    // Small orders narrow the range by themselves, and give weight to ratios that would underflow.
    const auto dominant =
        either(std::abs(p) > 0.5 && p != 1, extreme, [&] { return constant_stage<T>(op, 1, x.backend()); });
    const auto total = sum_over(op, pointwise(op, NormTerm<S>{{}, order}, x, dominant), row);
    // Below order 1, the root is what overflows.
    const auto root =
        p > 0 && p < 1 ? NormOfTotal<S>{{}, order, std::pow(factor, order), 1} : NormOfTotal<S>{{}, order, 1, factor};
    return staged(op, pointwise(op, root, total, dominant));
  };
  const auto norm_times = [&](S factor) {
    const auto of_squares = [&] { return reduce_stage<T>(op, RootOfSquares<S>{{}, factor}, x, row); };
    return either(is_extreme, extreme, [&] { return either(p == 2, of_squares, [&] { return of_powers(factor); }); });
  };
  const auto y = norm_times(1);
  const auto rule = [=, shrunk = Tracked<E> ? norm_times(static_cast<S>(norm_shrinkage)) : y]<class G>(const G& grad) {
    const auto ties = [&] { return sum_over(op, pointwise(op, Each<SetsNorm, G>{}, x, y), row); };
    const auto share = either(is_extreme, [&] { return staged(op, grad / ties()); }, [&] { return grad; });
    return chained(share, pointwise(op, Each<NormSlope<S>, G>{{}, order}, x, y, shrunk));
  };
  return drop_reduced(with_pullback(y, real, rule), dims);
}

struct InverseUnit : PointwiseOp {
  template <class V>
  __attribute__((host, device)) V operator()(V largest, V least) const {
    return inverse_of_unit(unit_below(math::maximum(largest, least)));
  }
};

/// The power of two that brings the largest |x| of a row, or `least` if that is larger, near 1. A quotient of norms
/// ignores such a factor, and with it no norm or product leaves the range. Gradients do not pass.
template <class E>
auto row_scale(const char* op, const E& x, Over row, double least) {
  using V = typename E::value_type;
  const auto largest = reduce_stage<V>(op, Extreme<V, true>{}, abs(detached(x)), row.kept());
  return staged(op, pointwise(op, InverseUnit{}, largest, least));
}

/// A cosine from the dot product and the two squared lengths. Equal vectors give exactly 1.
struct Cosine : PointwiseOp {
  template <class V>
  __attribute__((host, device)) V operator()(V dot, V a, V b) const {
    return math::minimum(math::maximum(dot / math::sqrt(a * b), V(-1)), V(1));
  }

  template <class V>
  __attribute__((host, device)) Gradients<V, 3> backward(V grad, V y, V /*dot*/, V a, V b) const {
    const V share = grad * y * V(-0.5);
    return {grad / math::sqrt(a * b), share / a, share / b};
  }
};

/// The cosines of the rows of `a` and `b`, whose values are `float` or `double`. `guard(squared length, eps^2)` keeps a
/// divisor from 0.
template <class A, class B, class Guard>
auto cosine_over(const char* op, const A& a, const B& b, Over row, double eps, const Guard& guard) {
  const auto a_scale = row_scale(op, a, row, eps);
  const auto b_scale = row_scale(op, b, row, eps);
  const auto squared_length = [&](const auto& x, const auto& scale) {
    return guard(sum_over(op, square(x * scale), row.kept()), square(scale * eps));
  };
  const auto dot = sum_over(op, (a * a_scale) * (b * b_scale), row.kept());
  return pointwise(op, Cosine{}, dot, squared_length(a, a_scale), squared_length(b, b_scale));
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
  using namespace detail;
  using T = AtLeastFloating<typename E::value_type>;
  using V = Compute<T>;
  constexpr const char* op = "normalize";
  const Over row = over(op, x, dims, keepdim);
  const auto real = typed_as<V>(op, x);
  // Lower orders give weight to elements that scaling would flush to 0.
  const auto scale = either(
      p >= 0.5, [&] { return row_scale(op, real, row, eps); }, [&] { return constant_stage<V>(op, 1, x.backend()); });
  const auto scaled = real * scale;
  return typed_as<T>(op, scaled / clamp_min(norm_over(op, scaled, p, row), scale * eps));
}

/// sum(a * b) / max(norm(a), eps) / max(norm(b), eps) along `dim`, once `a` and `b` are broadcast together.
template <Expression A, Expression B>
auto cosine_similarity(const A& a, const B& b, detail::Extent dim = 1, double eps = 1e-8) {
  using namespace detail;
  using T = AtLeastFloating<Common<A, B>>;
  constexpr const char* op = "cosine_similarity";
  const Shape shape = broadcast_shapes(op, a.shape(), b.shape());
  const auto x = typed_as<Compute<T>>(op, a).expand(shape);
  const auto y = typed_as<Compute<T>>(op, b).expand(shape);
  const Over row = over(op, x, dim.value, dropdim);
  const auto guard = [](const auto& squared, const auto& least) { return clamp_min(squared, least); };
  return drop_reduced(typed_as<T>(op, cosine_over(op, x, y, row, math::maximum(eps, 0.0), guard)), row);
}

}  // namespace tensorkit

#pragma GCC diagnostic pop
