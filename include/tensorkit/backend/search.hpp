#pragma once

// Binary searches in sorted rows, as both back ends run them.

#include <cstdint>
#include <type_traits>

#include <tensorkit/core/element.hpp>
#include <tensorkit/math/math.hpp>

#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wattributes"

namespace tensorkit::detail {

/// Each of `rows` sorted rows has `count` values to look for. NaN is the greatest. An int64 answer is the number of
/// elements below the value, or with `flag` not above it. A bool says whether the value is there, or with `flag` is
/// not.
template <class T, class Answer>
struct Searching {
  const T* sorted;
  std::int64_t rows;
  std::int64_t length;
  const T* values;
  std::int64_t count;
  bool flag;
  Answer* answers;

  template <int N>
  __attribute__((host, device)) std::int64_t groups_in_row() const {
    return (count + N - 1) / N;
  }

  /// A row's values are taken in groups of N, of which the last may be shorter.
  template <int N>
  __attribute__((host, device)) void answer_group(std::int64_t row, std::int64_t group) const {
    if ((group + 1) * N <= count) return answer<N>(row, row * count + group * N);
    for (std::int64_t i = group * N; i < count; ++i) answer<1>(row, row * count + i);
  }

  /// Answers N consecutive values of a row. All searches take the same number of steps, and none has a branch.
  template <int N>
  __attribute__((host, device)) void answer(std::int64_t row, std::int64_t first) const {
    using V = Compute<T>;
    const T* const begin = sorted + row * length;
    const bool passes_equals = flag && !std::is_same_v<Answer, bool>;
    V wanted[N];
    std::int64_t places[N] = {};
    bool has_nan = false;
    for (int k = 0; k < N; ++k) has_nan |= math::isnan(wanted[k] = values[first + k]);
    const auto search = [&](auto goes_before) {
      for (std::int64_t left = length; left > 0; left = left == 1 ? 0 : left - left / 2) {
        const std::int64_t half = left == 1 ? 1 : left / 2;
        const T* const probes = begin + half - 1;
        for (int k = 0; k < N; ++k) places[k] += half * goes_before(probes[places[k]], wanted[k]);
      }
    };
    if (has_nan) {
      search([&](V x, V value) {
        return math::isnan(value) ? passes_equals || !math::isnan(x) : x < value || (passes_equals && x == value);
      });
    } else if (passes_equals) {
      search([](V x, V value) { return x <= value; });
    } else {
      search([](V x, V value) { return x < value; });
    }
    for (int k = 0; k < N; ++k) {
      if constexpr (std::is_same_v<Answer, bool>) {
        answers[first + k] = (places[k] < length && static_cast<Compute<T>>(begin[places[k]]) == wanted[k]) != flag;
      } else {
        answers[first + k] = places[k];
      }
    }
  }
};

}  // namespace tensorkit::detail

#pragma GCC diagnostic pop
