#pragma once

// Follows the indices of `cat`, `pad`, `roll` and lookups, to find where a load of the row kernel reads.

#include <cstddef>
#include <cstdint>

#include <tensorkit/backend/cuda/kernels/row_lanes.cuh>
#include <tensorkit/backend/cuda/kernels/row_thread.cuh>
#include <tensorkit/backend/cuda/plan/row_program.hpp>

namespace tensorkit::detail::cuda {

/// Where L lanes are in global memory.
template <int L>
struct LaneSources {
  std::int64_t addresses[L];
  /// The set of lanes that read nothing.
  unsigned outside;
};

/// Applies `count` shifts, which begin at a shared address, to the first L lanes of fragment k. The lanes after `last`
/// repeat it.
template <int L>
__device__ __forceinline__ void follow_shifts(const RowThread& thread, int shifts, int count, int k, int last,
                                              LaneSources<L>& sources) {
  int corrections[Reindexings::max_depth][L] = {};
#pragma unroll
  for (int j = 0; j < Reindexings::max_depth; ++j) {
    if (j > 0 && j >= count) return;
    const int at = shifts + j * int{sizeof(RowShift)};
    const auto rule = record_at<RowShift::Rule>(at + int{offsetof(RowShift, rule)});
    int indices[L];
    if (rule.kind == RowShift::Kind::lookup) {
      const RowPlace place = thread.place(record_at<RowRegister>(at + int{offsetof(RowShift, lookup)}));
      const auto given = read_lanes<std::int64_t, L>(place.of(k));
#pragma unroll
      for (int i = 0; i < L; ++i) {
        const bool is_inside = static_cast<std::uint64_t>(given.element[i]) < static_cast<unsigned>(rule.extent);
        indices[i] = corrections[j][i] = is_inside ? static_cast<int>(given.element[i]) : -1;
      }
    } else {
      const auto position = record_at<RowOperand>(at);
      int first = static_cast<int>(position.origin) + k * position.fragment_stride;
#pragma unroll
      for (int d = 0; d < row_rank; ++d) first += thread.at[d] * position.strides[d];
#pragma unroll
      for (int i = 0; i < L; ++i) indices[i] = first + (i == 0 ? 0 : ::min(i, last)) * rule.lane_stride;
      if (j > 0) {
        const auto nesting = record_at<RowShift::Nesting>(at + int{offsetof(RowShift, nesting)});
#pragma unroll
        for (int n = 0; n < j * L; ++n) indices[n % L] += corrections[n / L][n % L] * nesting.strides[n / L];
      }
      if (rule.kind == RowShift::Kind::correction) {
        const auto [slope, offset] = record_at<RowShift::Correction>(at + int{offsetof(RowShift, correction)});
#pragma unroll
        for (int i = 0; i < L; ++i) {
          if (indices[i] < 0) corrections[j][i] = slope[0] * indices[i] + offset[0];
          if (indices[i] >= rule.extent) corrections[j][i] = slope[1] * indices[i] + offset[1];
          indices[i] += corrections[j][i];
        }
      }
    }
#pragma unroll
    for (int i = 0; i < L; ++i) {
      if (static_cast<unsigned>(indices[i]) >= static_cast<unsigned>(rule.extent)) sources.outside |= 1U << i;
      sources.addresses[i] = add_product(sources.addresses[i], corrections[j][i], rule.stride);
    }
  }
}

}  // namespace tensorkit::detail::cuda
