#pragma once

// Follows the indices of `cat`, `pad`, `roll` and lookups, to find where a load of the row kernel reads.

#include <cstddef>
#include <cstdint>

#include <tensorkit/backend/cuda/kernels/row_lanes.cuh>
#include <tensorkit/backend/cuda/kernels/row_thread.cuh>
#include <tensorkit/backend/cuda/plan/row_program.hpp>

namespace tensorkit::detail::cuda {

/// Some consecutive fragments of a thread, each of which has the lanes up to `last`.
struct FragmentRange {
  int first;
  int count;
  int last;
};

/// Where a range of fragments is in global memory.
struct FragmentSource {
  std::int64_t address;
  int lane_stride;
  int fragment_stride;
  /// Whether the first lane is read at all. If not, it is 0.
  bool is_inside = true;
  /// Whether all lanes are as the first, and evenly spaced. The strides mean nothing otherwise.
  bool is_affine = true;
};

__device__ __forceinline__ RowShift read_shift(RowRecord load, int j) {
  return load.read<RowShift>(sizeof(RowTransfer) + j * sizeof(RowShift));
}

/// The position of the first lane of fragment k, before the enclosing nodes move it.
__device__ __forceinline__ int first_position(const RowThread& thread, const RowShift& shift, int k) {
  int first = static_cast<int>(shift.position.origin) + k * shift.position.fragment_stride;
#pragma unroll
  for (int d = 0; d < row_rank; ++d) first += thread.at[d] * shift.position.strides[d];
  return first;
}

__device__ __forceinline__ int slope_at(const RowShift& shift, int position) {
  return position < 0 ? shift.slope[0] : position < shift.extent ? 1 : shift.slope[1];
}

__device__ __forceinline__ int index_at(const RowShift& shift, int position) {
  if (static_cast<unsigned>(position) < static_cast<unsigned>(shift.extent)) return position;
  return position < 0 ? shift.slope[0] * position + shift.offset[0] : shift.slope[1] * position + shift.offset[1];
}

/// An index that has been looked up, or -1 if it is out of range.
__device__ __forceinline__ int narrowed_index(const RowShift& shift, std::int64_t index) {
  return static_cast<std::uint64_t>(index) < static_cast<std::uint64_t>(shift.extent) ? static_cast<int>(index) : -1;
}

/// Moves `source` by the `count` shifts of the load at `record`.
__device__ __forceinline__ void follow_shifts(const RowThread& thread, RowRecord record, int count,
                                              const FragmentRange& range, FragmentSource& source) {
  // An index, and how far it moves with each lane and with each fragment.
  struct Affine {
    int first;
    int by_lane;
    int by_fragment;
  } indices[Reindexings::max_depth];
#pragma unroll
  for (int j = 0; j < Reindexings::max_depth; ++j) {
    if (j >= count) return;
    const RowShift shift = read_shift(record, j);
    Affine& index = indices[j];
    if (shift.lookup.base >= 0) {
      const int at = thread.place(shift.lookup).of(range.first);
      index = {narrowed_index(shift, read_lanes<std::int64_t, 1>(at).element[0]), 0, 0};
      source.is_affine = shift.lookup.is_uniform != 0 && (range.count == 1 || shift.lookup.pitch == 0);
    } else {
      Affine position{first_position(thread, shift, range.first), lane_stride_of(shift.position, record.grid()),
                      shift.position.fragment_stride};
#pragma unroll
      for (int i = 0; i < j; ++i) {
        position.first += indices[i].first * shift.outer_strides[i];
        position.by_lane += indices[i].by_lane * shift.outer_strides[i];
        position.by_fragment += indices[i].by_fragment * shift.outer_strides[i];
      }
      const int along = range.last * position.by_lane;
      const int over = (range.count - 1) * position.by_fragment;
      const int least = position.first + ::min(along, 0) + ::min(over, 0);
      const int most = position.first + ::max(along, 0) + ::max(over, 0);
      source.is_affine = ((least ^ most) | ((least - shift.extent) ^ (most - shift.extent))) >= 0;
      const int slope = slope_at(shift, position.first);
      index = {index_at(shift, position.first), slope * position.by_lane, slope * position.by_fragment};
    }
    source.is_inside = static_cast<unsigned>(index.first) < static_cast<unsigned>(shift.extent);
    if (!source.is_affine || !source.is_inside) return;
    source.address = add_product(source.address, index.first, shift.stride);
    source.lane_stride += index.by_lane * shift.stride;
    source.fragment_stride += index.by_fragment * shift.stride;
  }
}

template <int N>
struct LaneSources {
  std::int64_t addresses[N];
  /// The set of lanes that read nothing.
  unsigned outside;
};

/// The same for each lane of the first fragment of a range.
template <int N>
__device__ __forceinline__ LaneSources<N> follow_shifts_of_lanes(const RowThread& thread, RowRecord record,
                                                                 const RowTransfer& load, const FragmentRange& range) {
  LaneSources<N> sources{};
  const std::int64_t first = add_product(thread.address(load.operand), range.first, load.operand.fragment_stride);
  int indices[Reindexings::max_depth][N];
#pragma unroll
  for (int lane = 0; lane < N; ++lane)
    sources.addresses[lane] = add_product(first, ::min(lane, range.last), lane_stride_of(load.operand, record.grid()));
#pragma unroll
  for (int j = 0; j < Reindexings::max_depth; ++j) {
    if (j >= load.shifts) break;
    const RowShift shift = read_shift(record, j);
    if (shift.lookup.base >= 0) {
      const auto given = read_lanes<std::int64_t, N>(thread.place(shift.lookup).of(range.first));
#pragma unroll
      for (int lane = 0; lane < N; ++lane) indices[j][lane] = narrowed_index(shift, given.element[lane]);
    } else {
      const int start = first_position(thread, shift, range.first);
#pragma unroll
      for (int lane = 0; lane < N; ++lane) {
        int position = start + ::min(lane, range.last) * lane_stride_of(shift.position, record.grid());
#pragma unroll
        for (int i = 0; i < j; ++i) position += indices[i][lane] * shift.outer_strides[i];
        indices[j][lane] = index_at(shift, position);
      }
    }
#pragma unroll
    for (int lane = 0; lane < N; ++lane) {
      if (static_cast<unsigned>(indices[j][lane]) >= static_cast<unsigned>(shift.extent)) {
        sources.outside |= 1U << lane;
        indices[j][lane] = 0;
      }
      sources.addresses[lane] = add_product(sources.addresses[lane], indices[j][lane], shift.stride);
    }
  }
  return sources;
}

}  // namespace tensorkit::detail::cuda
