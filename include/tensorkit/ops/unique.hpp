#pragma once

// The distinct elements of a tensor, by counting them or by sorting them.

#include <cstdint>
#include <tuple>
#include <type_traits>
#include <utility>

#include <tensorkit/ops/histogram.hpp>
#include <tensorkit/ops/masking.hpp>
#include <tensorkit/ops/order.hpp>
#include <tensorkit/ops/scan.hpp>

namespace tensorkit {
namespace detail {

inline constexpr const char* unique_op = "unique";

/// A GPU sorts fewer integers than this in less time than the host would wait for their bounds.
inline constexpr std::int64_t min_counted_for_unique = 4096;

struct ReturnInverse {};
struct ReturnCounts {};

/// `values`, and after them what each tag asks for. Only that is computed.
template <class... Wanted, class Values, class Inverse, class Counts>
auto unique_results(const Values& values, [[maybe_unused]] const Inverse& inverse,
                    [[maybe_unused]] const Counts& counts) {
  if constexpr (sizeof...(Wanted) == 0) {
    return values;
  } else {
    return std::tuple{values,
                      std::get<std::is_same_v<Wanted, ReturnCounts> ? 1 : 0>(std::tie(inverse, counts))(Wanted{})...};
  }
}

/// For integers from 0 to below `bins`.
template <class... Wanted, class T, class B>
auto unique_by_counting(const Tensor<const T, B>& elements, std::int64_t bins) {
  constexpr const char* op = unique_op;
  const auto counts = counted(elements, OwnBin{}, bins);
  const auto found = nonzero_positions(op, counts > 0);
  const auto inverse = [&](auto /*tag*/) {
    const auto ranks = cumsum(counts > 0, 0);
    return eval(reindexed(op, ranks, 0, typed_as<std::int64_t>(op, elements.flatten())) - 1).view(elements.shape());
  };
  return unique_results<Wanted...>(eval(typed_as<T>(op, found)), inverse,
                                   [&](auto /*tag*/) { return eval(reindexed(op, counts, 0, found)); });
}

template <class... Wanted, class T, class B>
auto unique_by_sorting(const Tensor<const T, B>& elements) {
  constexpr const char* op = unique_op;
  const auto in_order = sorted(op, elements.flatten(), 0, false);
  const auto& all = in_order.values;
  const auto backend = all.backend();
  const auto numbers = counting(1, 0, all.numel(), 0, backend);
  const auto is_first = eval(numbers == 0 || all != reindexed(op, all, 0, counting(1, 0, all.numel(), -1, backend)));
  const auto starts = nonzero_positions(op, is_first);
  const auto inverse = [&](auto /*tag*/) {
    auto places = empty<std::int64_t>(elements.shape(), backend);
    const auto ranks = cumsum(is_first && numbers > 0, 0);
    replace_rows<std::int64_t, B>(places, in_order.indices, ranks, {all.numel(), 1}, /*may_conflict=*/false);
    return places;
  };
  const auto counts = [&](auto /*tag*/) {
    return eval(pad(starts, {0, 1}, PadMode::constant, all.numel()).slice(0, 1) - starts);
  };
  return unique_results<Wanted...>(eval(reindexed(op, all, 0, starts)), inverse, counts);
}

}  // namespace detail

/// These ask `unique` for further results.
inline constexpr detail::ReturnInverse return_inverse;
inline constexpr detail::ReturnCounts return_counts;

/// The distinct elements in rising order, where each NaN is distinct. Waits for their number. With any of the two tags,
/// it gives a tuple that goes on with the place of each element among those, or how often each occurs.
template <Expression E, detail::OneOf<detail::ReturnInverse, detail::ReturnCounts>... Wanted>
auto unique(const E& e, Wanted... /*wanted*/) {
  using namespace detail;
  using T = typename E::value_type;
  const auto elements = dense<T>(unique_op, e);
  if constexpr (Integer<T>) {
    // Labels and indices fit a table that is no longer than they are.
    if (elements.numel() >= min_counted_for_unique) {
      const auto bounds = bounds_of<T>(unique_op, elements);
      if (std::cmp_greater_equal(+bounds[0], 0) && std::cmp_less(+bounds[1], elements.numel()))
        return unique_by_counting<Wanted...>(elements, static_cast<std::int64_t>(bounds[1]) + 1);
    }
  }
  return unique_by_sorting<Wanted...>(elements);
}

}  // namespace tensorkit
