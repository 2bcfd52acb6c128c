#pragma once

// The commands of the row kernel that move fragments between global and shared memory. They move bits, so one copy of
// this code serves all element types, and no formula has to know how its operands lie in memory.
//
// A fragment that is contiguous and aligned moves in 16-byte chunks, and any other lane by lane. The host decides
// which, so the threads of a warp take the same path, also at the edges of a row, a `cat` or a `pad`.

#include <cstddef>
#include <cstdint>
#include <type_traits>

#include <tensorkit/backend/cuda/kernels/load.cuh>
#include <tensorkit/backend/cuda/kernels/row_lanes.cuh>
#include <tensorkit/backend/cuda/kernels/row_shifts.cuh>
#include <tensorkit/backend/cuda/kernels/row_thread.cuh>
#include <tensorkit/backend/cuda/plan/row_program.hpp>

namespace tensorkit::detail::cuda {

/// Starts a copy of 4, 8 or 16 aligned bytes, or of zeros unless `outside` is 0. If they are `Partial`, their
/// neighbours stay in L1 for the next copy.
template <int Bytes, bool Partial>
__device__ __forceinline__ void start_copy(int to, std::int64_t from, unsigned outside) {
#if __CUDA_ARCH__ >= 800
  if constexpr (Partial) {
    asm volatile("{.reg .pred p; setp.ne.s32 p, %3, 0; cp.async.ca.shared.global [%0], [%1], %2, p;}" ::"r"(to),
                 "l"(from), "n"(Bytes), "r"(outside));
  } else {
    asm volatile("{.reg .pred p; setp.ne.s32 p, %2, 0; cp.async.cg.shared.global [%0], [%1], 16, p;}" ::"r"(to),
                 "l"(from), "r"(outside));
  }
#else
  std::uint32_t words[Bytes / 4] = {};
  if (outside == 0) load_global<Bytes>(words, from);
  store_vector<Bytes>(words, to);
#endif
}

/// Calls `visit` with an unsigned integer of `size` bytes.
template <class Visit>
__device__ __forceinline__ void with_bits(int size, const Visit& visit) {
  size == 2   ? visit(std::uint16_t{})
  : size == 4 ? visit(0U)
  : size == 8 ? visit(std::uint64_t{})
              : visit(std::uint8_t{});
}

/// Starts to load a fragment that is contiguous and aligned.
template <class Bits, int N>
__device__ __forceinline__ void load_vector_fragment(int to, std::int64_t from, unsigned outside) {
  constexpr int bytes = N * sizeof(Bits);
#pragma unroll
  for (int c = 0; c * chunk_bytes < bytes; ++c)
    start_copy<piece_bytes<bytes>, bytes != chunk_bytes>(to + c * row_chunk_pitch, from + c * chunk_bytes, outside);
}

/// Loads fragment k lane by lane. Narrow elements cannot be copied asynchronously.
template <class Bits, int N>
__device__ __forceinline__ void load_lanes(int to, const LaneSources<N>& from, int k, int fragment_stride) {
  constexpr int size = sizeof(Bits);
  Fragment<Bits, N> values{};
#pragma unroll
  for (int i = 0; i < N; ++i) {
    const std::int64_t address = add_product(from.addresses[i], k, fragment_stride);
    if constexpr (size >= 4) {
      start_copy<size, true>(address_of_byte(to, i * size), address, from.outside & 1U << i);
    } else if ((from.outside & 1U << i) == 0) {
      values.element[i] = load_element<Bits>(address);
    }
  }
  if constexpr (size < 4) write_lanes<Bits, N>(to, 0, values);
}

/// Brings the fragments of a load into L2, from `first` on. Neighbouring threads name different lanes, so that they
/// cover a striped fragment too.
template <int N>
__device__ __forceinline__ void prefetch([[maybe_unused]] std::int64_t first, [[maybe_unused]] int lane_stride,
                                         [[maybe_unused]] int fragment_stride, [[maybe_unused]] int count) {
#if defined(__CUDA_ARCH__)
  first = add_product(first, thread_index() & (N - 1), lane_stride);
#pragma unroll 1
  for (int k = 0; k < count; ++k)
    asm volatile("prefetch.global.L2 [%0];" ::"l"(add_product(first, k, fragment_stride)));
#endif
}

template <int N>
__device__ __forceinline__ void load_vectors(const RowThread& thread, const RowTransfer& load) {
  const int count = thread.count(load.shape);
  const std::int64_t first = thread.address(load.operand);
  const RowPlace to = thread.place(load.value);
  with_bits(load.size, [&]<class Bits>(Bits /*type*/) {
#pragma unroll 1
    for (int k = 0; k < count; ++k)
      load_vector_fragment<Bits, N>(to.of(k), add_product(first, k, load.operand.fragment_stride), 0);
  });
  if (load.ahead != 0 && thread.tiles_left[0] > 0)
    prefetch<1>(first + load.ahead, 0, load.operand.fragment_stride, count);
}

/// Runs any load. `shifts` is the address of its RowShifts.
template <int N, bool HasShifts>
__device__ __forceinline__ void run_load(const RowThread& thread, const RowTransfer& load, int shifts,
                                         int lane_stride) {
  const int count = thread.owns(load.value) ? thread.count(load.shape) : 0;
  const std::int64_t first = thread.address(load.operand);
  const int fragment_stride = load.operand.fragment_stride;
  const RowPlace to = thread.place(load.value);
  // These are as for fragment 0, but with the tests and corrections of the current one.
  LaneSources<1> whole{{first}, 0};
  LaneSources<N> lanes{};
#pragma unroll 1
  for (int k = 0; k < count; ++k) {
    const bool has_moved = k == 0 || (HasShifts && load.shifts_with_fragment);
    if (HasShifts && has_moved && load.whole_shifts != 0) {
      whole = {{first}, 0};
      follow_shifts(thread, shifts, load.whole_shifts, k, 0, whole);
    }
    if (load.is_vectorized && k < thread.whole) {
      const std::int64_t from = add_product(whole.addresses[0], k, fragment_stride);
      with_bits(load.size,
                [&]<class Bits>(Bits /*type*/) { load_vector_fragment<Bits, N>(to.of(k), from, whole.outside); });
      continue;
    }
    if (has_moved || k == thread.whole) {
      const int last = thread.last_lane<N>(k);
#pragma unroll
      for (int i = 0; i < N; ++i) lanes.addresses[i] = add_product(whole.addresses[0], ::min(i, last), lane_stride);
      lanes.outside = 0 - whole.outside;
      if (HasShifts && load.lane_shifts != 0)
        follow_shifts(thread, shifts + load.whole_shifts * int{sizeof(RowShift)}, load.lane_shifts, k, last, lanes);
    }
    with_bits(load.size, [&]<class Bits>(Bits /*type*/) { load_lanes<Bits, N>(to.of(k), lanes, k, fragment_stride); });
  }
  if (load.ahead != 0 && thread.tiles_left[0] > 0) prefetch<N>(first + load.ahead, lane_stride, fragment_stride, count);
}

__device__ __forceinline__ int bytes_with_shifts(const RowTransfer& load) {
  return int{sizeof(RowTransfer)} + (load.whole_shifts + load.lane_shifts) * int{sizeof(RowShift)};
}

/// Runs a list of loads, and waits for them.
template <int N, bool HasShifts>
__device__ __forceinline__ void run_loads(const RowThread& thread, RowRecord record) {
  const RowLoads list = record.as<RowLoads>();
  int at = record.address + int{sizeof(RowLoads)};
#pragma unroll 1
  for (int left = list.command.shape; left > 0; --left, at += sizeof(RowTransfer))
    load_vectors<N>(thread, record_at<RowTransfer>(at));
  // Each of these fragments will be waited for in turn, so all are asked for first.
#pragma unroll 1
  for (int left = list.waiting, next = thread.origin + list.first_waiting; left > 0; --left) {
    const auto load = record_at<RowTransfer>(next);
    next += bytes_with_shifts(load);
    if (load.ahead != 0 && !thread.is_first_round) continue;
    prefetch<N>(thread.address(load.operand), lane_stride_of(load.operand, record.grid()), load.operand.fragment_stride,
                thread.count(load.shape));
  }
#pragma unroll 1
  for (int left = list.command.number; left > 0; --left) {
    const auto load = record_at<RowTransfer>(at);
    run_load<N, HasShifts>(thread, load, at + int{sizeof(RowTransfer)}, lane_stride_of(load.operand, record.grid()));
    at += HasShifts ? bytes_with_shifts(load) : int{sizeof(RowTransfer)};
  }
  wait_for_copies();
}

template <int N>
__device__ __forceinline__ void run_store(const RowThread& thread, RowRecord record) {
  const auto store = record.read<RowTransfer>(sizeof(RowCommand));
  std::int64_t to = thread.address(store.operand);
  int count = thread.count(store.shape);
  if (record.as<RowCommand>().number != 0) {
    to += offset_of(record.as<RowSplit>(sizeof(RowCommand) + sizeof(RowTransfer)), record.grid());
  } else if ((store.shape < 16 && thread.at[0] != 0) || ((store.shape & 8) == 0 && thread.at[1] != 0)) {
    count = 0;  // Several threads have a result that lacks a dimension of the tile, and the first stores it.
  }
  const int whole = store.shape < 16 ? 0 : thread.whole;
  const int last_at_edge = store.shape < 16 ? 0 : thread.last;
  const int stride = lane_stride_of(store.operand, record.grid());
  const RowPlace from = thread.place(store.value);
  with_bits(store.size, [&]<class Bits>(Bits /*type*/) {
#pragma unroll 1
    for (int k = 0; k < count; ++k) {
      Packed<Bits, N> packed;
      read_words<sizeof(packed)>(packed.words, from.of(k));
      std::int64_t address = add_product(to, k, store.operand.fragment_stride);
      if (k < whole && store.is_vectorized) {
        write_global_words<sizeof(packed)>(packed.words, address);
        continue;
      }
      const int last = k < whole ? N - 1 : last_at_edge;
      const Fragment<Bits, N> values = packed.unpack();
#pragma unroll
      for (int i = 0; i < N; ++i, address = add_product(address, 1, stride)) {
        if (i <= last) store_element(address, values.element[i]);
      }
    }
  });
}

/// Zeroes `number` bytes in each fragment of the register that follows the command.
__device__ __forceinline__ void run_clear(const RowThread& thread, RowRecord record) {
  constexpr std::uint32_t zeros[4] = {};
  const RowPlace to = thread.place(record.read<RowRegister>(sizeof(RowCommand)));
#pragma unroll 1
  for (int k = 0; k < record.grid().fragments; ++k) {
#pragma unroll 1
    for (int at = 0; at < record.as<RowCommand>().number; at += chunk_bytes)
      store_vector<chunk_bytes>(zeros, address_of_byte(to.of(k), at));
  }
}

}  // namespace tensorkit::detail::cuda
