#pragma once

// Searching in sorted values, and the ops that come down to that. NaN is the greatest, as in `sort`.

#include <cmath>
#include <cstdint>
#include <optional>
#include <type_traits>
#include <vector>

#include <tensorkit/backend/search.hpp>
#include <tensorkit/ops/order.hpp>
#include <tensorkit/ops/scan.hpp>

namespace tensorkit {
namespace detail {

/// The type in which a search compares. Beside a float, a wide integer keeps its digits up to 2^53.
template <class A, class B>
using SearchedAs = std::conditional_t<Floating<Common<A, B>> && (WideWhole<A> || WideWhole<B>), double, Common<A, B>>;

template <class T, class E>
auto dense_as_stored(const char* op, const E& e) {
  return dense<T>(op, as_stored(op, e));
}

/// `sorted` is one row, or has a row for each row of `values`.
template <class Answer, class A, Expression V>
auto searched(const char* op, const A& sorted, const V& values, bool flag) {
  using T = SearchedAs<A, V>;
  require_built_in_backend<typename A::backend_type>();
  const auto backend = backend_of(sorted, values);
  require_same_backend(op, backend, place_of_results(values.backend()));
  const auto rows_of = [](const Shape& shape) { return reduced_shape(shape, ~first_members(shape.size() - 1), false); };
  if (sorted.dim() == 0 ||
      (sorted.dim() > 1 && (values.dim() == 0 || rows_of(sorted.shape()) != rows_of(values.shape()))))
    fail<ShapeError>(op, "a sorted sequence of shape ", sorted.shape(), " does not fit values of shape ",
                     values.shape());
  const auto elements = dense_as_stored<T>(op, sorted);
  const auto wanted = dense_as_stored<T>(op, values);
  auto answers = empty<Answer>(values.shape(), backend);
  if (answers.numel() == 0) return answers;
  const std::int64_t rows = rows_of(sorted.shape()).numel();
  search_dense(backend, Searching<T, Answer>{used(elements), rows, sorted.size(-1), used(wanted), values.numel() / rows,
                                             flag, used(answers)});
  return answers;
}

/// A number is compared with integers by its value, which their type may not hold.
template <class Answer, class A, Scalar S>
auto searched(const char* op, const A& sorted, S value, bool flag) {
  using T = typename A::value_type;
  const auto backend = place_of_results(sorted.backend());
  if constexpr (!Floating<T>) {
    const auto wide = static_cast<double>(value);
    if (!Integer<T> || wide != std::floor(wide) || !in_range<std::conditional_t<Integer<T>, T, int>>(value))
      return searched<Answer>(op, sorted, full<double>({}, wide, backend), flag);
  }
  return searched<Answer>(op, sorted, full<T>({}, value, backend), flag);
}

}  // namespace detail

/// The first place in `sorted` at which each value could be inserted, or with `right` the last. `sorted` is a vector,
/// or has a sorted row for each row of the values.
template <Expression A, Operand V>
auto searchsorted(const A& sorted, const V& values, bool right = false) {
  return detail::searched<std::int64_t>("searchsorted", sorted, values, right);
}

/// The same for a vector of boundaries.
template <Operand V, Expression A>
auto bucketize(const V& values, const A& boundaries, bool right = false) {
  if (boundaries.dim() != 1)
    detail::fail<ShapeError>("bucketize", "the boundaries must be 1-d, not of shape ", boundaries.shape());
  return detail::searched<std::int64_t>("bucketize", boundaries, values, right);
}

/// Whether each of `elements` equals any of `test_elements`, or with `invert` none.
template <Operand A, Operand B>
  requires Operands<A, B>
auto isin(const A& elements, const B& test_elements, [[maybe_unused]] bool assume_unique = false, bool invert = false) {
  if constexpr (Scalar<B>) {
    return eval((elements == test_elements) != invert);
  } else {
    return detail::searched<bool>("isin", detail::sorted("isin", test_elements.flatten(), 0, false).values, elements,
                                  invert);
  }
}

/// Slice i along `dim`, `repeats[i]` times in a row, lazily. Without `dim` the slices are the elements. The repeats are
/// read at once, since the result's shape depends on them.
template <Expression E, Expression R>
auto repeat_interleave(const E& e, const R& repeats, std::optional<std::int64_t> dim = {}) {
  using namespace detail;
  constexpr const char* op = "repeat_interleave";
  static_assert(Integer<typename R::value_type>, "the repeats must be integers");
  const auto source = e.reshape(dim ? e.shape() : Shape{e.numel()});
  const int d = existing_dim(op, dim.value_or(0), source.dim());
  if (repeats.dim() > 1 || (repeats.numel() != 1 && repeats.numel() != source.size(d)))
    fail<ShapeError>(op, "repeats of shape ", repeats.shape(), " do not fit ", source.size(d), " slices");
  const auto counts = dense<std::int64_t>(op, repeats.expand({source.size(d)}));
  const auto ends = cumsum(counts, 0);
  const auto facts = empty<std::int64_t>({3}, ends.backend());
  assign(tie(facts[0], facts[1], facts[2]), sum(counts), extreme_stage<false>(op, counts, {1}),
         extreme_stage<false>(op, ends, {1}));
  const std::vector<std::int64_t> known = facts.to_vector();
  if (known[1] < 0) fail<ValueError>(op, "the number of repeats is negative: ", known[1]);
  if (known[2] < 0) fail<ValueError>(op, "the repeats are too many to count");
  const auto slices = searched<std::int64_t>(op, ends, iota(known[0], ends.backend()), true);
  return index_select(source, d, slices);
}

}  // namespace tensorkit
