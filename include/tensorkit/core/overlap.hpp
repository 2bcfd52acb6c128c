#pragma once

// Whether views share memory, judged by address. Interleaved slices of one tensor, whose ranges overlap, do not.

#include <cstdint>
#include <initializer_list>
#include <utility>

#include <tensorkit/core/access.hpp>
#include <tensorkit/core/shape.hpp>

namespace tensorkit::detail {

/// Searches for integers x[i] in [0, limit[i]] such that the sum of x[i] * factor[i] is a given value.
class BoundedSum {
 public:
  /// Adds a term whose x runs from `low` to `high`.
  void add(std::int64_t factor, std::int64_t low, std::int64_t high) {
    least_ += factor * (factor < 0 ? high : low);
    if (factor == 0 || low == high) return;
    Term term{abs(factor), high - low};
    // Sorted by falling factor, so that each choice leaves few for the next.
    for (int i = 0; i < count_; ++i) {
      if (terms_[i].factor == term.factor) {
        terms_[i].limit += term.limit;
        return;
      }
      if (terms_[i].factor < term.factor) std::swap(terms_[i], term);
    }
    terms_[count_++] = term;
  }

  /// True also if the search takes too long: the problem is NP-complete, though views are rarely hard cases.
  bool may_reach(std::int64_t value) {
    span_[count_] = divisor_[count_] = 0;
    for (int i = count_ - 1; i >= 0; --i) {
      span_[i] = span_[i + 1] + terms_[i].factor * terms_[i].limit;
      divisor_[i] = terms_[i].factor;
      for (std::int64_t rest = divisor_[i + 1]; rest != 0;) std::swap(divisor_[i] %= rest, rest);
    }
    return search(0, value - least_);
  }

 private:
  struct Term {
    std::int64_t factor;
    std::int64_t limit;
  };
  static constexpr int max_terms = 2 * (max_rank + 3);

  [[gnu::cold]] bool search(int i, std::int64_t value) {
    if (value < 0 || value > span_[i]) return false;
    if (i == count_) return true;
    if (value % divisor_[i] != 0) return false;
    const std::int64_t first = divide_up(max(value - span_[i + 1], 0), terms_[i].factor);
    for (std::int64_t x = first; x <= min(terms_[i].limit, value / terms_[i].factor); ++x) {
      if (--patience_ < 0 || search(i + 1, value - x * terms_[i].factor)) return true;
    }
    return false;
  }

  Term terms_[max_terms];
  std::int64_t span_[max_terms + 1];
  std::int64_t divisor_[max_terms + 1];
  int count_ = 0;
  std::int64_t least_ = 0;
  int patience_ = 1 << 20;
};

/// Whether some byte belongs to both views.
[[gnu::cold]] inline bool may_overlap(const Access& a, const Shape& a_shape, const Access& b, const Shape& b_shape) {
  if (a_shape.numel() == 0 || b_shape.numel() == 0) return false;
  BoundedSum difference;
  const auto add_view = [&](const Access& view, const Shape& shape, std::int64_t sign) {
    for (int d = 0; d < shape.size(); ++d) difference.add(sign * view.strides[d] * view.size, 0, shape[d] - 1);
    for (const Reach::Term& term : {view.reach.inner, view.reach.outer})
      difference.add(sign * term.stride * view.size, 0, term.last);
    difference.add(sign, view.reach.low * view.size, (view.reach.low + 1) * view.size - 1);
  };
  add_view(a, a_shape, 1);
  add_view(b, b_shape, -1);
  return difference.may_reach(b.origin * b.size - a.origin * a.size);
}

/// Whether two indices of a view lead to the same element.
[[gnu::cold]] inline bool may_overlap_itself(const Shape& shape, const Shape& strides) {
  if (is_row_major(shape, strides)) return false;
  for (int first = 0; first < shape.size(); ++first) {
    if (shape[first] == 1) continue;
    // Two such indices first differ in some dimension.
    BoundedSum difference;
    difference.add(strides[first], 1, shape[first] - 1);
    for (int d = first + 1; d < shape.size(); ++d) difference.add(strides[d], 1 - shape[d], shape[d] - 1);
    if (difference.may_reach(0)) return true;
  }
  return false;
}

}  // namespace tensorkit::detail
