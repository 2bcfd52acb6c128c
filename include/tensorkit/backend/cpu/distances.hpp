#pragma once

// The distances of backend/distances.hpp on the CPU. A task packs a band of two packs of columns, and goes down its
// rows.

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <utility>

#include <tensorkit/backend/cpu/memory.hpp>
#include <tensorkit/backend/cpu/tasks.hpp>
#include <tensorkit/backend/distances.hpp>
#include <tensorkit/simd/isa.hpp>
#include <tensorkit/simd/pack.hpp>

namespace tensorkit::detail {
namespace cpu {

#if defined(__clang__)
#pragma clang attribute push(__attribute__((always_inline)), apply_to = function)
#endif

template <class V>
struct DistanceBand {
  static constexpr int height = 4;

  /// `rows` holds the points of the first set in groups of `height`, each group as [depth, height]. The last group and
  /// the last band overlap those before them.
  template <class Isa>
  static void run(const Distances<V>* job, const V* rows, V* band, std::int64_t n, std::int64_t first,
                  std::int64_t stop, std::int64_t column) {
    constexpr int lanes = Isa::register_bytes / sizeof(V);
    using P = Pack<V, Abi<Isa, lanes>>;
    const std::int64_t depth = job->depth;
    for (std::int64_t k = 0; k < depth; ++k)
      std::memcpy(band + k * 2 * lanes, job->b + (n * depth + k) * job->columns + column, 2 * sizeof(P));
    for (std::int64_t group = first; group < stop; ++group) {
      V totals[2 * height * lanes];
      sum_squares<P>(rows + (group - first) * depth * height, band, depth, totals,
                     std::make_integer_sequence<int, 2 * height>{});
      for (int t = 0; t < 2 * height; ++t) {
        const std::int64_t row = min(group * height, job->rows - height) + t / 2;
        const std::int64_t start = column + t % 2 * lanes;
        V* const out = job->result + (n * job->rows + row) * job->columns + start;
        const P total = P::load(totals + t * lanes);
        math::sqrt(total).store(out);
        if (!math::rarely(!job->is_safe(total))) continue;
        for (int lane = 0; lane < lanes; ++lane) {
          if (!job->is_safe(totals[t * lanes + lane])) out[lane] = job->carefully(n, row, start + lane);
        }
      }
    }
  }

 private:
  template <class P>
  static void add_square(P& sum, const P& gap) {
    sum = math::fma(gap, gap, sum);
  }

  /// Constant indices keep the sums in registers.
  template <class P, int... T>
  static void sum_squares(const V* group, const V* band, std::int64_t depth, V* totals,
                          std::integer_sequence<int, T...> /*tile*/) {
    P sums[] = {P(0 * T)...};
    for (std::int64_t k = 0; k < depth; ++k, group += height, band += 2 * P::lanes) {
      (add_square(sums[T], P(group[T / 2]) - P::load(band + T % 2 * P::lanes)), ...);
    }
    (sums[T].store(totals + T * P::lanes), ...);
  }
};

#if defined(__clang__)
#pragma clang attribute pop
#endif

}  // namespace cpu

template <class V>
void find_distances(const Cpu& /*cpu*/, const Distances<V>& job) {
  using std::int64_t;
  constexpr int height = cpu::DistanceBand<V>::height;
  const auto run = compiled_for_this_cpu<cpu::DistanceBand<V>, const Distances<V>*, const V*, V*, int64_t, int64_t,
                                         int64_t, int64_t>();
  const int64_t width = 2 * register_bytes() / int64_t{sizeof(V)};
  const int64_t groups = divide_up(job.rows, height);
  // A task has whole groups, and the last two go to one task, since they may overlap.
  const int64_t parts = max(groups / cpu::tuning::distance_groups_in_a_task, 1);
  const int64_t each = (divide_up(groups, parts) + 1) * height + width;
  const HostStorage memory(static_cast<std::size_t>(job.batch * parts * each * job.depth) * sizeof(V));
  cpu::for_each_task(job.batch * parts, job.batch * job.rows * job.columns, [&](int64_t task) {
    const int64_t n = task / parts;
    const int64_t first = groups * (task % parts) / parts;
    const int64_t stop = groups * (task % parts + 1) / parts;
    V* const band = static_cast<V*>(memory.data()) + task * each * job.depth;
    V* const rows = band + width * job.depth;
    for (int64_t group = first; group < stop; ++group) {
      const V* const points = job.a + n * job.depth * job.rows + min(group * height, job.rows - height);
      for (int64_t k = 0; k < job.depth; ++k)
        std::memcpy(rows + ((group - first) * job.depth + k) * height, points + k * job.rows, height * sizeof(V));
    }
    for (int64_t column = 0; column < job.columns; column += width)
      run(&job, rows, band, n, first, stop, min(column, job.columns - width));
  });
}

}  // namespace tensorkit::detail
