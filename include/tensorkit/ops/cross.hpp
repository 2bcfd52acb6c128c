#pragma once

#include <type_traits>

#include <tensorkit/core/error.hpp>
#include <tensorkit/core/shape.hpp>
#include <tensorkit/ir/op.hpp>
#include <tensorkit/ir/rescaled.hpp>
#include <tensorkit/math/math.hpp>
#include <tensorkit/tensor/build.hpp>

#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wattributes"

namespace tensorkit {
namespace detail {

/// Component `i` of a cross product, from all components of its operands. Those are plain views, which share a load.
struct CrossComponent : PointwiseOp {
  static constexpr bool chooses = true;
  template <class V>
  static constexpr math::Scalar<V> unit = for_precision<V>(0x1p65F, 0x1p513);

  template <class I, class V>
  __attribute__((host, device)) static V pick(I i, V first, V second, V third) {
    return math::select(i == I(0), first, math::select(i == I(1), second, third));
  }

  /// a b - c d. The products may overflow where their difference does not, and are then taken at a smaller scale.
  template <class V>
  __attribute__((host, device)) static V determinant(V a, V b, V c, V d) {
    const V plain = math::subtract(math::multiply(a, b), math::multiply(c, d));
    if constexpr (std::is_floating_point_v<math::Scalar<V>>) {
      if (__builtin_expect(!math::all(math::isfinite(plain)), false)) {
        const V up(unit<V>);
        const V down(1 / unit<V>);
        const V scaled = math::subtract(math::multiply(a * down, b * down), math::multiply(c * down, d * down));
        const auto has_numbers = math::isfinite(a) && math::isfinite(b) && math::isfinite(c) && math::isfinite(d);
        return math::select(has_numbers && !math::isfinite(plain), scaled * up * up, plain);
      }
    }
    return plain;
  }

  template <class I, class V>
  __attribute__((host, device)) V operator()(I i, V a0, V a1, V a2, V b0, V b1, V b2) const {
    return determinant(pick(i, a1, a2, a0), pick(i, b2, b0, b1), pick(i, a2, a0, a1), pick(i, b1, b2, b0));
  }

  template <class I, class V>
  __attribute__((host, device)) Gradients<V, 7> backward(V grad, V /*y*/, I i, V a0, V a1, V a2, V b0, V b1,
                                                         V b2) const {
    const V zero(0);
    return {zero,
            pick(i, zero, -grad * b2, grad * b1),
            pick(i, grad * b2, zero, -grad * b0),
            pick(i, -grad * b1, grad * b0, zero),
            pick(i, zero, grad * a2, -grad * a1),
            pick(i, -grad * a2, zero, grad * a0),
            pick(i, grad * a1, -grad * a0, zero)};
  }
};

}  // namespace detail

/// The cross product along `dim`, which must have extent 3. The other dimensions broadcast.
template <Expression A, Expression B>
auto cross(const A& a, const B& b, detail::Extent dim = -1) {
  const int d = detail::existing_dim("cross", dim, a.dim());
  if (a.dim() != b.dim() || a.size(d) != 3 || b.size(d) != 3) {
    detail::fail<ShapeError>("cross", "shapes ", a.shape(), " and ", b.shape(),
                             " need one rank, and extent 3 in dimension ", d);
  }
  detail::broadcast_shapes("cross", a.shape(), b.shape());
  using T = detail::Common<A, B>;
  static_assert(!std::is_same_v<T, bool>, "cross takes numbers, not bools");
  const auto backend = detail::backend_of(a, b);
  const auto part = [&](const auto& e, int k) { return detail::typed_as<T>("cross", e).narrow(d, k, 1); };
  return detail::apply<T>("cross", detail::CrossComponent{}, detail::index_along(a.shape(), d, backend), part(a, 0),
                          part(a, 1), part(a, 2), part(b, 0), part(b, 1), part(b, 2));
}

}  // namespace tensorkit

#pragma GCC diagnostic pop
