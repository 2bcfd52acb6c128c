#pragma once

// Batch normalisation, and its running statistics.

#include <optional>

#include <tensorkit/core/error.hpp>
#include <tensorkit/core/shape.hpp>
#include <tensorkit/eval/evaluate.hpp>
#include <tensorkit/expr/build.hpp>
#include <tensorkit/expr/reduce.hpp>
#include <tensorkit/ops/arithmetic.hpp>
#include <tensorkit/ops/cast.hpp>
#include <tensorkit/ops/exponential.hpp>
#include <tensorkit/ops/normalization.hpp>
#include <tensorkit/ops/reduction.hpp>

namespace tensorkit {

/// `x` is [samples, channels, ...]. It is normalised by its own statistics if `training`, and otherwise by the running
/// ones. In training this call itself moves the running statistics, if given, towards those of `x`; only the result is
/// lazy.
template <Expression E, OptionalExpression M, OptionalExpression V, OptionalExpression W = std::nullopt_t,
          OptionalExpression B = std::nullopt_t>
auto batch_norm(const E& x, const M& running_mean, const V& running_var, const W& weight = std::nullopt,
                const B& bias = std::nullopt, bool training = false, double momentum = 0.1, double eps = 1e-5) {
  using namespace detail;
  static_assert(Expression<M> == Expression<V>, "batch_norm takes both running statistics, or neither");
  using T = AtLeastFloating<typename E::value_type>;
  constexpr const char* op = "batch_norm";
  const Shape seen_as = per_channel(op, x.shape());
  const Shape channels{x.size(1)};
  const Over batch{first_members(x.dim()) & ~2U, true};
  if (training && batch.count(x.shape()) == 1)
    fail<ShapeError>(op, "shape ", x.shape(), " has only one value for each channel");
  const auto own_mean = [&] { return mean_over(op, x, batch); };
  const auto own_var = [&] { return variance_over(op, x, batch, 0, false); };
  const auto normalized = [&](const auto& mean, const auto& variance) {
    return affine(op, (x - mean) * rsqrt(variance + eps), weight, bias, channels, seen_as);
  };
  if constexpr (Expression<M>) {
    const auto running = [&](const char* name, const auto& statistic) {
      return map_stage<true>(op, typed_as<T>(op, parameter(op, name, statistic, channels, seen_as)), seen_as);
    };
    auto given_mean = running("running_mean", running_mean);
    auto given_var = running("running_var", running_var);
    auto result = normalized(either(training, own_mean, [&] { return given_mean; }),
                             either(training, own_var, [&] { return given_var; }));
    if constexpr (is_writable<M> && is_writable<V>) {
      const Over whole{batch.dims, false};
      if (training) {
        assign(tensorkit::tie(running_mean, running_var),
               lerp(running_mean, mean_over(op, detached(x), whole), momentum),
               lerp(running_var, variance_over(op, detached(x), whole, 1, false), momentum));
      }
    } else if (training) {
      fail<ValueError>(op, "training needs running statistics that are writable tensors, or std::nullopt");
    }
    return result;
  } else {
    if (!training) fail<ValueError>(op, "without running statistics, training must be true");
    return normalized(own_mean(), own_var());
  }
}

}  // namespace tensorkit
