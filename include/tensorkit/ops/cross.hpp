#pragma once

#include <type_traits>

#include <tensorkit/core/error.hpp>
#include <tensorkit/core/shape.hpp>
#include <tensorkit/expr/build.hpp>
#include <tensorkit/expr/op.hpp>
#include <tensorkit/math/math.hpp>

#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wattributes"

namespace tensorkit {
namespace detail {

/// Component `i` of a cross product, from all components of its operands. Those are plain views, which share a load.
struct CrossComponent : PointwiseOp {
  static constexpr bool chooses = true;

  template <class I, class V>
  __attribute__((host, device)) static V pick(I i, V first, V second, V third) {
    return math::select(i == I(0), first, math::select(i == I(1), second, third));
  }

  template <class I, class V>
  __attribute__((host, device)) V operator()(I i, V a0, V a1, V a2, V b0, V b1, V b2) const {
    return math::subtract(math::multiply(pick(i, a1, a2, a0), pick(i, b2, b0, b1)),
                          math::multiply(pick(i, a2, a0, a1), pick(i, b1, b2, b0)));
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
