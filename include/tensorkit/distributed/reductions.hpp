#pragma once

// Reductions and criterions of a tensor that is split among ranks. Every rank makes the same calls in the same order,
// each with its own shard, and gets a tensor with the result for the whole. They evaluate at once, and wait.

#include <cstdint>
#include <string>
#include <utility>

#include <tensorkit/distributed/exchange.hpp>
#include <tensorkit/ops/class_loss.hpp>
#include <tensorkit/ops/derived_reduction.hpp>
#include <tensorkit/ops/exponential.hpp>
#include <tensorkit/ops/extrema.hpp>
#include <tensorkit/ops/reduction.hpp>
#include <tensorkit/tensor/factories.hpp>

namespace tensorkit {
namespace detail {

template <class T, class S, class E>
auto sum_of_shards(const char* op, const S& shards, const E& e, const AgreedReduction& agreed, double divisor = 1) {
  const auto terms = computed_as<T>(op, e, e.backend());
  if constexpr (Floating<T>) {
    return reduce_shards<T>(op, shards, SumOver<Compute<T>>::of(agreed.count(), divisor), terms, agreed);
  } else {
    return reduce_shards<T>(op, shards, Sum<T>{}, terms, agreed);
  }
}

template <class S, class E>
auto variance_of_shards(const char* op, const S& shards, const E& e, const Dims& dims, double correction, KeepDim keep,
                        bool root) {
  using T = AtLeastFloating<typename E::value_type>;
  using V = Compute<T>;
  const auto agreed = agree_on(op, shards, e, dims, keep, " with correction " + std::to_string(correction));
  const double freedom = math::maximum(static_cast<double>(agreed.count()) - correction, 0.0);
  return reduce_shards<T>(op, shards, Variance<V>{{}, static_cast<V>(freedom), static_cast<V>(root)},
                          computed_as<T>(op, e, e.backend()), agreed);
}

/// `Reducer` is Extreme or IndexOfExtreme.
template <class T, template <class, bool> class Reducer, bool Greatest, class S, class E>
auto chosen_from_shards(const char* op, const S& shards, const E& e, const Dims& dims, KeepDim keep) {
  return in_step(op, shards, [&] {
    const auto agreed = agree_on(op, shards, e, dims, keep);
    require_elements(op, agreed.whole.shape, agreed.dims);
    return reduce_shards<T>(op, shards, Reducer<Compute<typename E::value_type>, Greatest>{}, e, agreed);
  });
}

template <bool Greatest, class S, class E>
auto extreme_of_shards(const char* op, const S& shards, const E& e, const Dims& dims, KeepDim keep) {
  return chosen_from_shards<typename E::value_type, Extreme, Greatest>(op, shards, e, dims, keep);
}

template <bool Greatest, class S, class E>
auto index_in_shards(const char* op, const S& shards, const E& e, const Dims& dims, KeepDim keep) {
  return chosen_from_shards<std::int64_t, IndexOfExtreme, Greatest>(op, shards, e, dims, keep);
}

template <class Values, class Indices>
ValuesAndIndices<Values, Indices> with_indices(const Values& values, const Indices& indices) {
  return {values, indices};
}

/// `row_losses(options)` is the criterion on this shard, whose mean divides by the total weight of the targets.
template <class S, class X, class Target, class Options, class RowLosses>
auto class_loss_of_shards(const char* op, IndexUse use, const S& shards, const X& input, const Target& target,
                          Options options, const RowLosses& row_losses) {
  using T = typename X::value_type;
  using V = Compute<T>;
  const Reduction reduction = std::exchange(options.reduction, Reduction::none);
  const auto agreed =
      agree_on(op, shards, input, all_dims, dropdim, reduction == Reduction::mean ? " with a mean" : "");
  if (reduction > Reduction::sum) fail<ValueError>(op, "the reduction over shards must be mean or sum");
  const int dim = class_dim(op, input.shape());
  if (dim == agreed.whole.dim) fail<ValueError>(op, "the input must not be split along its classes, dimension ", dim);
  // With the input's dimensions, so that they stand for a shard of it.
  const Tensor<V, typename X::backend_type> losses = typed_as<V>(op, row_losses(options)).unsqueeze(dim);
  Tensor<V, typename X::backend_type> weights;
  if constexpr (Floating<typename Target::value_type>) {
    weights = ones_like(losses);
  } else {
    const auto x = lazy(op, input);
    weights =
        typed_as<V>(op, row_targets(op, use, x, target, class_weights(op, x, options.weight), options.ignore_index)
                            .weight.expand(losses.shape()));
  }
  const auto total = sum_of_shards<V>(op, shards, losses, agreed);
  if (reduction == Reduction::sum) return eval(typed_as<T>(op, total));
  return eval(typed_as<T>(op, total / sum_of_shards<V>(op, shards, weights, agreed)));
}

}  // namespace detail

template <Shards S, Expression E>
auto sum(const S& shards, const E& e, const Dims& dims = detail::all_dims, KeepDim keep = detail::dropdim) {
  return detail::in_step("sum", shards, [&] {
    return detail::sum_of_shards<detail::Summed<typename E::value_type>>(
        "sum", shards, e, detail::agree_on("sum", shards, e, dims, keep));
  });
}

template <Shards S, Expression E>
auto mean(const S& shards, const E& e, const Dims& dims = detail::all_dims, KeepDim keep = detail::dropdim) {
  return detail::in_step("mean", shards, [&] {
    const auto agreed = detail::agree_on("mean", shards, e, dims, keep);
    return detail::sum_of_shards<detail::AtLeastFloating<typename E::value_type>>("mean", shards, e, agreed,
                                                                                  static_cast<double>(agreed.count()));
  });
}

template <Shards S, Expression E>
auto prod(const S& shards, const E& e, const Dims& dims = detail::all_dims, KeepDim keep = detail::dropdim) {
  using namespace detail;
  using T = Summed<typename E::value_type>;
  return in_step("prod", shards, [&] {
    const auto agreed = agree_on("prod", shards, e, dims, keep);
    return reduce_shards<T>("prod", shards, Product<Compute<T>>{}, computed_as<T>("prod", e, e.backend()), agreed);
  });
}

template <Shards S, Expression E>
auto var(const S& shards, const E& e, const Dims& dims = detail::all_dims, VarOptions options = {},
         KeepDim keep = detail::dropdim) {
  return detail::in_step("var", shards, [&] {
    return detail::variance_of_shards("var", shards, e, dims, options.correction, keep, false);
  });
}

template <Shards S, Expression E>
auto var(const S& shards, const E& e, const Dims& dims, KeepDim keep) {
  return var(shards, e, dims, VarOptions{}, keep);
}

template <Shards S, Expression E>
auto stddev(const S& shards, const E& e, const Dims& dims = detail::all_dims, VarOptions options = {},
            KeepDim keep = detail::dropdim) {
  return detail::in_step("stddev", shards, [&] {
    return detail::variance_of_shards("stddev", shards, e, dims, options.correction, keep, true);
  });
}

template <Shards S, Expression E>
auto stddev(const S& shards, const E& e, const Dims& dims, KeepDim keep) {
  return stddev(shards, e, dims, VarOptions{}, keep);
}

template <Shards S, Expression E>
auto amin(const S& shards, const E& e, const Dims& dims = detail::all_dims, KeepDim keep = detail::dropdim) {
  return detail::extreme_of_shards<false>("amin", shards, e, dims, keep);
}

template <Shards S, Expression E>
auto amax(const S& shards, const E& e, const Dims& dims = detail::all_dims, KeepDim keep = detail::dropdim) {
  return detail::extreme_of_shards<true>("amax", shards, e, dims, keep);
}

/// The index is into the whole tensor.
template <Shards S, Expression E>
auto argmin(const S& shards, const E& e, const Dims& dims = detail::all_dims, KeepDim keep = detail::dropdim) {
  return detail::index_in_shards<false>("argmin", shards, e, dims, keep);
}

template <Shards S, Expression E>
auto argmax(const S& shards, const E& e, const Dims& dims = detail::all_dims, KeepDim keep = detail::dropdim) {
  return detail::index_in_shards<true>("argmax", shards, e, dims, keep);
}

template <Shards S, Expression E, Integer I>
auto min(const S& shards, const E& e, I dim, KeepDim keep = detail::dropdim) {
  const auto values = detail::extreme_of_shards<false>("min", shards, e, dim, keep);
  return detail::with_indices(values, detail::index_in_shards<false>("min", shards, e, dim, keep));
}

template <Shards S, Expression E, Integer I>
auto max(const S& shards, const E& e, I dim, KeepDim keep = detail::dropdim) {
  const auto values = detail::extreme_of_shards<true>("max", shards, e, dim, keep);
  return detail::with_indices(values, detail::index_in_shards<true>("max", shards, e, dim, keep));
}

template <Shards S, Expression E>
auto logsumexp(const S& shards, const E& e, const Dims& dims = detail::all_dims, KeepDim keep = detail::dropdim) {
  using namespace detail;
  using T = AtLeastFloating<typename E::value_type>;
  using V = Compute<T>;
  constexpr const char* op = "logsumexp";
  return in_step(op, shards, [&] {
    const auto agreed = agree_on(op, shards, e, dims, keep);
    const AgreedReduction kept{agreed.whole, agreed.dims.kept()};
    const auto x = typed_as<V>(op, e);
    const auto greatest = reduce_shards<V>(op, shards, Extreme<V, true>{}, x, kept);
    const auto shift = where(isinf(greatest), 0, greatest);
    const auto total = sum_of_shards<V>(op, shards, exp(x - shift), kept);
    return drop_reduced(eval(typed_as<T>(op, log(total) + shift)), agreed.dims);
  });
}

/// With one's own reducer, which may hold at most 96 bytes. The indices that it is given are into the whole tensor.
template <Shards S, class Reducer, Expression E>
auto reduce(const S& shards, const Reducer& reducer, const E& e, const Dims& dims = detail::all_dims,
            KeepDim keep = detail::dropdim) {
  using T = typename decltype(reduce(reducer, e))::value_type;
  return detail::in_step("reduce", shards, [&] {
    const std::string state = " with a state of " + std::to_string(sizeof(detail::StateOf<Reducer>)) + " bytes";
    return detail::reduce_shards<T>("reduce", shards, reducer, e,
                                    detail::agree_on("reduce", shards, e, dims, keep, state));
  });
}

/// The mean leaves out ignored targets on all ranks. For any other criterion, take the `mean` or `sum` over the shards
/// of its losses with `Reduction::none`.
template <Shards S, Expression X, Expression Target>
auto cross_entropy(const S& shards, const X& input, const Target& target, const CrossEntropyOptions& options = {}) {
  return detail::in_step("cross_entropy", shards, [&] {
    return detail::class_loss_of_shards("cross_entropy", detail::IndexUse::cross_entropy, shards, input, target,
                                        options,
                                        [&](const auto& of_rows) { return cross_entropy(input, target, of_rows); });
  });
}

template <Shards S, Expression X, Expression Target>
auto nll_loss(const S& shards, const X& input, const Target& target, const NllLossOptions& options = {}) {
  return detail::in_step("nll_loss", shards, [&] {
    return detail::class_loss_of_shards("nll_loss", detail::IndexUse::nll_loss, shards, input, target, options,
                                        [&](const auto& of_rows) { return nll_loss(input, target, of_rows); });
  });
}

}  // namespace tensorkit
