#pragma once

// Counting elements into bins.

#include <cmath>
#include <cstdint>
#include <limits>
#include <optional>
#include <type_traits>
#include <utility>

#include <tensorkit/ops/extrema.hpp>
#include <tensorkit/ops/placing.hpp>

#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wattributes"

namespace tensorkit {
namespace detail {

struct OwnBin {
  static constexpr bool is_identity = true;

  __attribute__((host, device)) std::int64_t operator()(std::int64_t x) const { return x; }
};

/// The arithmetic is PyTorch's, which decides the elements that lie on an edge. `shrink` keeps it in range.
template <class V>
struct EvenBins {
  V low;
  V high;
  V bins;
  V shrink;
  std::int64_t last;

  __attribute__((host, device)) std::int64_t operator()(V x) const {
    if (!(x >= low && x <= high)) return -1;
    const auto bin = static_cast<std::int64_t>((x * shrink - low * shrink) * bins / (high * shrink - low * shrink));
    return bin < last ? bin : last;
  }
};

template <class T, class B, class BinOf>
Tensor<std::int64_t, B> counted(const Tensor<const T, B>& elements, const BinOf& bin_of, std::int64_t bins) {
  require_built_in_backend<B>();
  Tensor<std::int64_t, B> counts = empty<std::int64_t>({bins}, place_of_results(elements.backend()));
  if (bins > 0)
    count_dense(counts.backend(), Counting<T, BinOf>{used(elements), elements.numel(), bin_of, used(counts), bins});
  return counts;
}

/// The least and the greatest of a tensor that has elements, as T. Waits for them.
template <class T, class X>
auto bounds_of(const char* op, const X& x) {
  const auto both = empty<T>({2}, place_of_results(x.backend()));
  const Over all{first_members(x.dim()), false};
  assign(tie(both[0], both[1]), extreme_stage<false>(op, x, all), extreme_stage<true>(op, x, all));
  return both.to_vector();
}

template <class X>
std::int64_t bins_for(const X& numbers, Extent minlength) {
  constexpr const char* op = "bincount";
  static_assert(Integer<typename X::value_type>, "bincount counts integers: for floats, use histc");
  if (numbers.dim() != 1) fail<ShapeError>(op, "the input must be 1-d, not of shape ", numbers.shape());
  if (minlength.value < 0) fail<ValueError>(op, "minlength is negative: ", minlength.value);
  if (numbers.numel() == 0) return minlength.value;
  const auto bounds = bounds_of<typename X::value_type>(op, numbers);
  if (std::cmp_less(+bounds[0], 0)) fail<ValueError>(op, "the input must not be negative, but it has ", +bounds[0]);
  if (std::cmp_greater(+bounds[1], end / 16))
    fail<ValueError>(op, "the value ", +bounds[1], " would take too many bins");
  return max(static_cast<std::int64_t>(bounds[1]) + 1, minlength.value);
}

}  // namespace detail

/// How often each integer from 0 to the greatest occurs in a vector. Waits for that greatest.
template <Expression E>
auto bincount(const E& e, std::nullopt_t /*weights*/ = std::nullopt, detail::Extent minlength = 0) {
  const auto numbers = detail::dense<typename E::value_type>("bincount", e);
  return detail::counted(numbers, detail::OwnBin{}, detail::bins_for(numbers, minlength));
}

/// The sum of the weights of each integer instead. It is `float` for weights of that type, and otherwise `double`.
template <Expression E, Expression W>
auto bincount(const E& e, const W& weights, detail::Extent minlength = 0) {
  using namespace detail;
  using T = std::conditional_t<std::is_same_v<typename W::value_type, float>, float, double>;
  constexpr const char* op = "bincount";
  require_same_backend(op, backend_of(e, weights), place_of_results(weights.backend()));
  require_same_shape(op, e, weights);
  const auto numbers = dense<typename E::value_type>(op, e);
  auto sums = zeros<T>({bins_for(numbers, minlength)}, place_of_results(e.backend()));
  add_rows(op, sums, dense<std::int64_t>(op, numbers), dense<T>(op, weights), {sums.numel(), 1});
  return sums;
}

/// The number of elements in each of `bins` equal parts of [min, max]. If those are equal, the range is that of the
/// elements, and it waits for that. The counts have the type of floating elements, and are otherwise int64.
template <Expression E>
auto histc(const E& e, detail::Extent bins = 100, double min = 0, double max = 0) {
  using namespace detail;
  using T = typename E::value_type;
  using V = std::conditional_t<Floating<T>, Compute<T>, double>;
  constexpr const char* op = "histc";
  if (bins.value < 1) fail<ValueError>(op, "the number of bins must be positive, not ", bins.value);
  const auto elements = dense<T>(op, e);
  auto low = math::convert<V>(min);
  auto high = math::convert<V>(max);
  if (low == high && e.numel() > 0) {
    const auto bounds = bounds_of<V>(op, elements);
    low = bounds[0];
    high = bounds[1];
  }
  if (!(std::isfinite(low) && std::isfinite(high) && low <= high))
    fail<ValueError>(op, "the range from ", low, " to ", high, " must be finite and rising");
  if (low == high) {
    const V margin = math::maximum(V{1}, std::abs(low) * std::numeric_limits<V>::epsilon());
    low = math::maximum(low - margin, std::numeric_limits<V>::lowest());
    high = math::minimum(high + margin, std::numeric_limits<V>::max());
  }
  const auto count = static_cast<V>(bins.value);
  const EvenBins<V> bin_of{low, high, count, std::isfinite((high - low) * count) ? V{1} : V{0x1p-64}, bins.value - 1};
  return eval(typed_as<Summed<T>>(op, counted(elements, bin_of, bins.value)));
}

}  // namespace tensorkit

#pragma GCC diagnostic pop
