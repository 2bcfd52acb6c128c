#pragma once

#include <tensorkit/ops/exponential.hpp>
#include <tensorkit/ops/reduction.hpp>
#include <tensorkit/optim/optimizer.hpp>

namespace tensorkit {

/// Scales the gradients in place so that their 2-norm, taken all together, is at most `max_norm`. Returns the norm that
/// they had, as a 0-d tensor, and does not wait for it.
template <TensorList List>
auto clip_grad_norm(const List& gradients, double max_norm) {
  using V = detail::Compute<typename detail::ItemOf<List>::value_type>;
  static_assert(Floating<V>, "only floating gradients can be clipped");
  detail::require_not_negative("clip_grad_norm", "max_norm", max_norm);
  const auto squares = foreach_reduce([](const auto& gradient) { return sum(square(cast<V>(gradient))); }, gradients);
  const auto total = sqrt(sum(squares));
  const auto results = eval(total, clamp_max(max_norm / (total + 1e-6), 1));
  foreach_assign(gradients, [&](const auto& gradient) { return gradient * std::get<1>(results); }, gradients);
  return std::get<0>(results);
}

}  // namespace tensorkit
