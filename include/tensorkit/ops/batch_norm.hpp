#pragma once

// Batch normalisation, and its running statistics.

#include <atomic>
#include <cmath>
#include <cstdint>
#include <memory>
#include <optional>

#include <tensorkit/core/error.hpp>
#include <tensorkit/core/overlap.hpp>
#include <tensorkit/core/shape.hpp>
#include <tensorkit/ir/fingerprint.hpp>
#include <tensorkit/ir/update.hpp>
#include <tensorkit/ops/arithmetic.hpp>
#include <tensorkit/ops/cast.hpp>
#include <tensorkit/ops/exponential.hpp>
#include <tensorkit/ops/normalization.hpp>
#include <tensorkit/ops/reduction.hpp>
#include <tensorkit/ops/trigonometric.hpp>
#include <tensorkit/tensor/build.hpp>
#include <tensorkit/tensor/evaluate.hpp>
#include <tensorkit/tensor/reduce.hpp>
#include <tensorkit/tensor/updates.hpp>

namespace tensorkit {
namespace detail {

/// Exported, so that shared libraries which hide their symbols count together.
[[gnu::visibility("default"), gnu::abi_tag("v1")]] inline std::uint64_t next_update_order() {
  static std::atomic<std::uint64_t> made{0};
  return made++;
}

/// `e` as a stage. If `moves`, evaluating it also moves `running` towards `batch`.
template <class E, class T, class B, class Batch>
auto moving(const char* op, const E& e, bool moves, const Tensor<T, B>& running, const Batch& batch, double momentum) {
  using V = Compute<T>;
  const Shape& shape = running.shape();
  const auto old_values = map_stage<true>(op, typed_as<V>(op, live(running)), shape);
  const auto new_values =
      map_stage<true>(op, lerp(old_values, typed_as<V>(op, detached(batch)).view(shape), momentum), shape);
  using Store = MapStage<typename FormulaOf<decltype(typed_as<T>(op, new_values))>::Self>;
  using Stages = Union<StagesOf<std::remove_const_t<decltype(new_values)>>, TypeSet<Store>>;
  auto holder = staged(op, e);
  using Holder = Parts<decltype(holder)>;
  if (moves) {
    new_stage_of(*data_of(holder).slots)
        .updates.push_back(std::make_shared<Update>(
            Update{next_update_order(), *data_of(lazy(op, running)).slots, shape, *data_of(new_values).slots,
                   &stage_info<Store>, &copier_of<T, B>, fingerprint_for(Stages{}), &UpdatingEvaluation<B>::run}));
  }
  return retyped<LazyOf<typename Holder::Formula, B, Union<typename Holder::Stages, Stages>, Holder::tracked,
                        Holder::from_reductions>>(holder);
}

}  // namespace detail

/// `x` is [samples, channels, ...]. It is normalised by its own statistics if `training`, and otherwise by the running
/// ones. In training, each evaluation that holds the result or its gradient moves the running statistics, if given,
/// once towards those of `x`.
template <Expression E, OptionalExpression M, OptionalExpression V, OptionalExpression W = std::nullopt_t,
          OptionalExpression B = std::nullopt_t>
auto batch_norm(const E& x, const M& running_mean, const V& running_var, const W& weight = std::nullopt,
                const B& bias = std::nullopt, bool training = false, double momentum = 0.1, double eps = 1e-5) {
  using namespace detail;
  static_assert(Expression<M> == Expression<V>, "batch_norm takes both running statistics, or neither");
  using T = MomentOf<typename E::value_type>;
  constexpr const char* op = "batch_norm";
  const Shape seen_as = per_channel(op, x.shape());
  const Shape channels{x.size(1)};
  const Over batch{first_members(x.dim()) & ~2U, true};
  if (training && batch.count(x.shape()) == 1)
    fail<ShapeError>(op, "shape ", x.shape(), " has only one value for each channel");
  const auto real = typed_as<T>(op, x);
  const auto count = static_cast<double>(batch.count(x.shape()));
  // Unlike the variance, its root is always in range. It is taken in the same pass over the batch as the mean.
  const auto half_spread = half_stddev(op, real, batch, count);
  const auto own_offset = [&] { return centring_offset(op, real, batch); };
  const auto own_scale = [&] { return staged(op, reciprocal(hypot(half_spread, std::sqrt(eps) / 2))); };
  const auto mean_of = [=, backend = x.backend()](const auto& e) {
    return either(training, [&] { return mean_over(op, e, batch); }, [&] { return constant_stage<T>(op, 0, backend); });
  };
  const auto normalized = [&](const auto& offset, const auto& scale) {
    const auto y = standardized(op, real, half_deviations(op, real, offset, mean_of), scale, mean_of);
    return affine(op, typed_as<AtLeastFloating<typename E::value_type>>(op, y), weight, bias, channels, seen_as);
  };
  if constexpr (Expression<M>) {
    const auto running = [&](const char* name, const auto& statistic) {
      return typed_as<T>(op, parameter(op, name, statistic, channels, seen_as));
    };
    auto given_offset = map_stage<true>(op, running("running_mean", running_mean) * -0.5, seen_as);
    auto given_scale = map_stage<true>(op, 2 * rsqrt(running("running_var", running_var) + eps), seen_as);
    const auto offset = either(training, own_offset, [&] { return given_offset; });
    const auto scale = either(training, own_scale, [&] { return given_scale; });
    if constexpr (is_writable<M> && is_writable<V>) {
      static_assert(Floating<typename M::value_type> && Floating<typename V::value_type>,
                    "the running statistics of batch_norm must be floating");
      const bool moves = training && x.numel() > 0;
      if (moves && may_overlap(access_of(op, running_mean), channels, access_of(op, running_var), channels))
        fail<ValueError>(op, "running_mean and running_var overlap");
      const auto unbiased = square(half_spread) * (4 * count / (count - 1));
      const auto with_mean = moving(op, offset, moves, running_mean, offset * -2, momentum);
      return normalized(with_mean, moving(op, scale, moves, running_var, unbiased, momentum));
    } else {
      if (training)
        fail<ValueError>(op, "training needs running statistics that are writable tensors, or std::nullopt");
      return normalized(offset, scale);
    }
  } else {
    if (!training) fail<ValueError>(op, "without running statistics, training must be true");
    return normalized(own_offset(), own_scale());
  }
}

}  // namespace tensorkit
