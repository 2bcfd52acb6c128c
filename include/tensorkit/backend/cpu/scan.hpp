#pragma once

// Scans on the CPU. Floats accumulate in double, as PyTorch's do.

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <type_traits>
#include <utility>
#include <vector>

#include <tensorkit/backend/cpu/tasks.hpp>
#include <tensorkit/backend/cpu/tuning.hpp>
#include <tensorkit/backend/dense.hpp>
#include <tensorkit/core/backend.hpp>
#include <tensorkit/core/shape.hpp>
#include <tensorkit/ir/scan_reducers.hpp>

namespace tensorkit::detail {

/// A task takes a band of columns. If those are few, it takes only a piece of their length, after a first traversal has
/// found the total of each piece. `indices` is null unless the reducer gives some.
template <template <class> class Reducer, class In, class Out>
void scan_dense(const Cpu& /*cpu*/, const In* in, Out* out, std::int64_t* indices, const ScanShape& shape) {
  using V = std::conditional_t<Floating<Out>, double, Out>;
  using std::int64_t;
  constexpr int64_t band = cpu::tuning::scan_band;
  const Reducer<V> reducer;
  using State = decltype(reducer.identity());
  const int64_t elements = shape.outer * shape.length * shape.inner;
  const int64_t bands = divide_up(shape.inner, band);
  const bool is_cut = shape.outer * bands < cpu::tuning::wanted_tasks;
  const int64_t piece = is_cut ? cpu::tuning::scan_piece_elements / min(shape.inner, band) : shape.length;
  const int64_t pieces = divide_up(shape.length, piece);
  std::vector<State> starts(static_cast<std::size_t>(pieces > 1 ? shape.outer * pieces * shape.inner : 0),
                            reducer.identity());

  // Scans `width` columns over `rows` rows. They begin at row `first`, and at element `origin` of the arrays.
  const auto scan = [&](auto writes, State* start, int64_t origin, int64_t first, int64_t rows, int64_t width) {
    const auto step = [&](State& total, int64_t r, int64_t c) {
      const int64_t at = origin + r * shape.inner + c;
      const auto x = static_cast<V>(static_cast<Compute<In>>(in[at]));
      total = reducer.accumulate(total, scanned_element<Reducer<V>>(x, first + r));
      if constexpr (decltype(writes)::value) store_scanned(reducer.finish(total), out, indices, at);
    };
    if (width == 1) {
      State total = start ? *start : reducer.identity();  // in a register
      for (int64_t r = 0; r < rows; ++r) step(total, r, 0);
      if (start) *start = total;
      return;
    }
    State totals[band];
    for (int64_t c = 0; c < width; ++c) totals[c] = start ? start[c] : reducer.identity();
    for (int64_t r = 0; r < rows; ++r) {
      for (int64_t c = 0; c < width; ++c) step(totals[c], r, c);
    }
    if (start) std::copy_n(totals, width, start);
  };

  // Short scans share a task, or finding its place would take longer than they do.
  const int64_t slice = shape.length * shape.inner;
  const int64_t slices = pieces > 1 ? 1 : max(cpu::tuning::tile_elements / max(slice, 1), 1);
  const auto traverse = [&](auto writes) {
    cpu::for_each_task(divide_up(shape.outer, slices) * pieces * bands, elements, [&](int64_t task) {
      const int64_t column = task % bands * band;
      const int64_t first = task / bands % pieces * piece;
      const int64_t outer = task / bands / pieces * slices;
      State* const start = pieces > 1 ? starts.data() + task / bands * shape.inner + column : nullptr;
      for (int64_t o = outer; o < min(outer + slices, shape.outer); ++o) {
        scan(writes, start, o * slice + first * shape.inner + column, first, min(piece, shape.length - first),
             min(band, shape.inner - column));
      }
    });
  };

  if (pieces > 1) {
    traverse(std::false_type{});
    for (int64_t line = 0; line < shape.outer * shape.inner; ++line) {
      State total = reducer.identity();
      State* const start = starts.data() + line / shape.inner * pieces * shape.inner + line % shape.inner;
      for (int64_t p = 0; p < pieces; ++p) total = reducer.combine(total, std::exchange(start[p * shape.inner], total));
    }
  }
  traverse(std::true_type{});
}

/// Whether a scan must have its dimension moved to the end first.
inline bool scans_only_rows(const Cpu& /*cpu*/, const ScanShape& /*shape*/) { return false; }

}  // namespace tensorkit::detail
