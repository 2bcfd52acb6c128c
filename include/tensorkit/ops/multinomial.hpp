#pragma once

// Drawing categories by their weights.

#include <cstdint>

#include <tensorkit/ops/exponential.hpp>
#include <tensorkit/ops/extrema.hpp>
#include <tensorkit/ops/order.hpp>
#include <tensorkit/ops/random.hpp>
#include <tensorkit/ops/scan.hpp>
#include <tensorkit/ops/search.hpp>

namespace tensorkit {

/// `num_samples` int64 categories for a vector of weights, or for each row of a matrix. The weights need not add up
/// to 1.
template <Expression E>
auto multinomial(const E& weights, detail::Extent num_samples, bool replacement = false,
                 const RandomOptions& options = {}) {
  using namespace detail;
  using V = Compute<typename E::value_type>;
  const char* const op = "multinomial";
  static_assert(Floating<V>, "the weights of multinomial must be floating");
  if ((weights.dim() != 1 && weights.dim() != 2) || weights.size(-1) == 0)
    fail<ShapeError>(op, "shape ", weights.shape(), " is not a vector or a matrix with at least one category");
  if (num_samples.value < 1 || (!replacement && num_samples.value > weights.size(-1)))
    fail<ValueError>(op, num_samples.value, " samples cannot be drawn from ", weights.size(-1), " categories",
                     replacement ? "" : " without replacement");
  const auto valid = checked_values<V, Requirement::weight>(op, weights);

  if (replacement && num_samples.value > 1) {
    Shape shape = weights.shape();
    shape[shape.size() - 1] = num_samples.value;
    const auto bounds = cumsum(typed_as<double>(op, valid), -1);
    const auto total = checked_values<double, Requirement::total_weight>(op, bounds.slice(-1, -1));
    const auto draws = drawn<double, Uniform<double>>(op, RandomOp::multinomial, shape, options, weights.backend());
    return searched<std::int64_t>(op, bounds, draws * total, true);
  }

  // The greatest logarithms after Gumbel noise are a sample without replacement. The noise is kept finite.
  const auto draws =
      drawn<float, UniformOfWord>(op, RandomOp::multinomial, weights.shape(), options, weights.backend());
  const auto keys = log(valid) - log(0x1p-25 - log1p(-draws));
  const auto unless_impossible = [&](const auto& best) {
    const auto is_possible = checked_values<V, Requirement::total_weight>(op, best.values != worst<V, true>);
    return eval(where(is_possible > 0, best.indices, 0));
  };
  return num_samples.value == 1 ? unless_impossible(tensorkit::max(keys, -1, keepdim))
                                : unless_impossible(topk(keys, num_samples));
}

}  // namespace tensorkit
