#pragma once

// For ops whose gradient has a formula that is shorter, or more accurate, than their own one swept backwards.

#include <tensorkit/ir/op.hpp>
#include <tensorkit/math/math.hpp>
#include <tensorkit/tensor/build.hpp>

#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wattributes"

namespace tensorkit::detail {

struct Chain : PointwiseOp {
  template <class V>
  __attribute__((host, device)) V operator()(V grad, V derivative) const {
    return math::only_where(grad != V(0), math::multiply(grad, derivative));
  }
};

/// `grad * derivative`, but 0 where `grad` is, even if the derivative is not finite.
template <class G, class D>
auto chained(const G& grad, const D& derivative) {
  return pointwise("grad", Chain{}, grad, derivative);
}

/// `value`, which was computed from `detached(x)`. `rule(cotangent of value, value)` gives the cotangent of `x`.
template <class Value, class X, class Rule>
auto with_closed_form([[maybe_unused]] const char* op, const Value& value, [[maybe_unused]] const X& x,
                      [[maybe_unused]] const Rule& rule) {
  if constexpr (Tracked<X>) {
    const auto y = staged(op, value);
    return with_pullback(y, x, [rule, y](const auto& grad) { return rule(grad, y); });
  } else {
    return value;
  }
}

}  // namespace tensorkit::detail

#pragma GCC diagnostic pop
