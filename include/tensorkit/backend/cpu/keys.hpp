#pragma once

// Shares writes at indices among threads, without atomics and with the same result for any number of threads.

#include <cstddef>
#include <cstdint>
#include <utility>
#include <vector>

#include <tensorkit/backend/cpu/tasks.hpp>
#include <tensorkit/backend/cpu/tuning.hpp>
#include <tensorkit/core/shape.hpp>

namespace tensorkit::detail::cpu {

/// Calls `visit(i)` for each of `count` keys that names one of `rows`, and for equal keys in their order. Threads own
/// ranges of the rows, if the keys lie in runs or each stands for many elements, which `width` counts.
template <class Visit>
void for_each_key(const std::int64_t* keys, std::int64_t count, std::int64_t rows, [[maybe_unused]] std::int64_t width,
                  const Visit& visit) {
  using std::int64_t;
  const auto visit_range = [&](int64_t first, int64_t stop, int64_t low, int64_t high) {
    const Visit own = visit;  // What it writes cannot alias a local copy.
    for (int64_t i = first; i < stop; ++i) {
      if (keys[i] >= low && keys[i] < high) own(i);
    }
  };
#if defined(_OPENMP)
  constexpr int64_t block = tuning::scatter_block;
  const int64_t threads = omp_get_max_threads();
  if (threads > 1 && count * width >= tuning::min_parallel_elements) {
    const int64_t share = divide_up(rows, threads);
    const auto owner_of = [&](int64_t key) { return min(max(key, 0), rows - 1) / share; };
    // A sample of the blocks says whether most have one owner.
    int64_t shared = 0;
    for (int64_t sample = 0; sample < 64; ++sample) {
      const int64_t at = count / 64 * sample;
      shared += owner_of(keys[at]) != owner_of(keys[min(at + block / 2, count - 1)]) ? 1 : 0;
    }
    if (shared < 8 || width >= tuning::elements_for_a_key) {
      std::vector<std::pair<int64_t, int64_t>> owners(static_cast<std::size_t>(divide_up(count, block)));
      for_each_task(std::ssize(owners), count, [&](int64_t b) {
        int64_t least = keys[b * block];
        int64_t greatest = least;
        for (int64_t i = b * block, stop = min(i + block, count); i < stop; ++i) {
          least = min(least, keys[i]);
          greatest = max(greatest, keys[i]);
        }
        owners[static_cast<std::size_t>(b)] = {owner_of(least), owner_of(greatest)};
      });
      return for_each_task(threads, count * width, [&](int64_t t) {
        for (int64_t first = 0; const auto& [lowest, highest] : owners) {
          if (lowest <= t && t <= highest)
            visit_range(first, min(first + block, count), t * share, min((t + 1) * share, rows));
          first += block;
        }
      });
    }
  }
#endif
  visit_range(0, count, 0, rows);
}

}  // namespace tensorkit::detail::cpu
