#pragma once

// Reductions that are short formulas over the basic ones. Those with dimensions take them as `sum` does.

#include <tensorkit/autodiff/closed_form.hpp>
#include <tensorkit/core/element.hpp>
#include <tensorkit/core/error.hpp>
#include <tensorkit/ops/arithmetic.hpp>
#include <tensorkit/ops/classification.hpp>
#include <tensorkit/ops/comparison.hpp>
#include <tensorkit/ops/exponential.hpp>
#include <tensorkit/ops/extrema.hpp>
#include <tensorkit/ops/logical.hpp>
#include <tensorkit/ops/powers.hpp>
#include <tensorkit/ops/reduction.hpp>
#include <tensorkit/tensor/build.hpp>
#include <tensorkit/tensor/reduce.hpp>
#include <tensorkit/tensor/transfer.hpp>

namespace tensorkit {

/// Whether some element is not zero. NaN is not zero. No elements give false.
template <Expression E>
auto any(const E& e, const Dims& dims = detail::all_dims, KeepDim keep = detail::dropdim) {
  return detail::extreme_stage<true>("any", detail::typed_as<bool>("any", e), detail::over("any", e, dims, keep));
}

/// Whether no element is zero. No elements give true.
template <Expression E>
auto all(const E& e, const Dims& dims = detail::all_dims, KeepDim keep = detail::dropdim) {
  return detail::extreme_stage<false>("all", detail::typed_as<bool>("all", e), detail::over("all", e, dims, keep));
}

/// Gives int64.
template <Expression E>
auto count_nonzero(const E& e, const Dims& dims = detail::all_dims, KeepDim keep = detail::dropdim) {
  constexpr const char* op = "count_nonzero";
  return detail::sum_over(op, detail::typed_as<bool>(op, e), detail::over(op, e, dims, keep));
}

/// The sum with NaN taken as 0.
template <Expression E>
auto nansum(const E& e, const Dims& dims = detail::all_dims, KeepDim keep = detail::dropdim) {
  return detail::sum_over("nansum", where(isnan(e), false, e), detail::over("nansum", e, dims, keep));
}

/// The mean of the elements that are not NaN, and NaN if there are none.
template <Expression E>
auto nanmean(const E& e, const Dims& dims = detail::all_dims, KeepDim keep = detail::dropdim) {
  const detail::Over over = detail::over("nanmean", e, dims, keep);
  const double bound = detail::bound_on_count(over.count(e.shape()));
  const auto total = detail::sum_divided("nanmean", where(isnan(e), false, e), over, bound);
  using T = typename decltype(total)::value_type;
  return total / (detail::typed_as<T>("nanmean", detail::sum_over("nanmean", !isnan(e), over)) / bound);
}

/// log(sum(exp(e))), without overflow. An infinite maximum is the result, and no elements give -inf.
template <Expression E>
auto logsumexp(const E& e, const Dims& dims = detail::all_dims, KeepDim keep = detail::dropdim) {
  using namespace detail;
  constexpr const char* op = "logsumexp";
  const Over row = over(op, e, dims, keep);
  const auto x = typed_as<AtLeastFloating<typename E::value_type>>(op, e);
  const auto greatest = extreme_stage<true>(op, detached(x), row.kept());
  const auto powers = exp(detached(x) - greatest);
  const auto total = where(isinf(typed_as<Compute<typename decltype(x)::value_type>>(op, greatest)),
                           clamp_min(greatest, 0), total_of_powers<Sum>(op, powers, detached(x), row.kept()));
  const auto rule = [=](const auto& grad, const auto&) { return chained(chained(grad, reciprocal(total)), powers); };
  return drop_reduced(with_closed_form(op, log(total) + greatest, x, rule), row);
}

/// The sum of the products of two vectors of one length. Integers and bools give int64.
template <Expression A, Expression B>
auto dot(const A& a, const B& b) {
  if (a.dim() != 1 || a.shape() != b.shape()) {
    detail::fail<ShapeError>("dot", "shapes ", a.shape(), " and ", b.shape(), " are not vectors of one length");
  }
  using T = detail::Summed<detail::Common<A, B>>;
  return detail::sum_over("dot", detail::pointwise_in<T>("dot", detail::Multiply{}, a, b), {.dims = 1});
}

/// Whether shapes and values are the same; NaN equals nothing. Waits for the answer.
template <Expression A, Expression B>
bool equal(const A& a, const B& b) {
  return a.shape() == b.shape() && all(a == b).item();
}

/// Whether `isclose` holds everywhere. Waits for the answer.
template <Expression A, Expression B>
bool allclose(const A& a, const B& b, double rtol = 1e-5, double atol = 1e-8, bool equal_nan = false) {
  detail::broadcast_shapes("allclose", a.shape(), b.shape());
  return all(isclose(a, b, rtol, atol, equal_nan)).item();
}

}  // namespace tensorkit
