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

/// Loads a fragment lane by lane, each from `address_of(lane)`. The lanes in the set `outside` are 0. Narrow elements
/// cannot be copied asynchronously.
template <class Bits, int N, class AddressOf>
__device__ __forceinline__ void load_lanes(int to, unsigned outside, const AddressOf& address_of) {
  constexpr int size = sizeof(Bits);
  Fragment<Bits, N> values{};
#pragma unroll
  for (int i = 0; i < N; ++i) {
    const std::int64_t address = address_of(i);
    if constexpr (size >= 4) {
      start_copy<size, true>(address_of_byte(to, i * size), address, outside & 1U << i);
    } else if ((outside & 1U << i) == 0) {
      values.element[i] = load_element<Bits>(address);
    }
  }
  if constexpr (size < 4) write_lanes<Bits, N>(to, 0, values);
}

/// A thread's part of a view in global memory.
struct Strided {
  std::int64_t first;
  int lane_stride;
  int fragment_stride;

  __device__ __forceinline__ Strided(const RowThread& thread, const RowOperand& operand, const RowGrid& grid)
      : first(thread.address(operand)),
        lane_stride(lane_stride_of(operand, grid)),
        fragment_stride(operand.fragment_stride) {}

  __device__ __forceinline__ std::int64_t fragment(int k) const { return add_product(first, k, fragment_stride); }
  __device__ __forceinline__ std::int64_t lane(std::int64_t start, int i) const {
    return add_product(start, i, lane_stride);
  }

  /// Brings into L2 the fragments that lie `ahead` bytes on. Neighbouring threads name different lanes, so that they
  /// cover a striped fragment too.
  template <int N>
  __device__ __forceinline__ void prefetch([[maybe_unused]] int ahead, [[maybe_unused]] int count) const {
#if defined(__CUDA_ARCH__)
    const std::int64_t start = lane(first + ahead, thread_index() & (N - 1));
#pragma unroll 1
    for (int k = 0; k < count; ++k)
      asm volatile("prefetch.global.L2 [%0];" ::"l"(add_product(start, k, fragment_stride)));
#endif
  }
};

/// Loads `count` fragments of a view.
template <class Bits, int N>
__device__ __forceinline__ void load_plain(const RowThread& thread, const RowTransfer& load, const Strided& from,
                                           int count) {
  const RowPlace to = thread.place(load.value);
  int k = 0;
#pragma unroll 1
  for (const int end = load.is_vectorized ? ::min(count, thread.whole) : 0; k < end; ++k)
    load_vector_fragment<Bits, N>(to.of(k), from.fragment(k), 0);
  if (from.lane_stride == 0) {
#pragma unroll 1
    for (; k < count; ++k) {
      const std::int64_t address = from.fragment(k);
      if constexpr (sizeof(Bits) < 4) {
        write_uniform<Bits, N>(to.of(k), load_element<Bits>(address));
      } else {
        load_lanes<Bits, N>(to.of(k), 0, [&](int /*lane*/) { return address; });
      }
    }
  }
#pragma unroll 1
  for (; k < count; ++k) {
    const std::int64_t first = from.fragment(k);
    const int last = thread.last_lane<N>(k);
    load_lanes<Bits, N>(to.of(k), 0, [&](int i) { return i == 0 ? first : from.lane(first, ::min(i, last)); });
  }
}

/// The same under the RowShifts at a shared address.
template <int N>
__device__ __forceinline__ void load_shifted(const RowThread& thread, const RowTransfer& load, const Strided& from,
                                             int count, int shifts) {
  const RowPlace to = thread.place(load.value);
  // These are as for fragment 0, but with the tests and corrections of the current one.
  LaneSources<1> whole{{from.first}, 0};
  LaneSources<N> lanes{};
#pragma unroll 1
  for (int k = 0; k < count; ++k) {
    const bool has_moved = k == 0 || load.shifts_with_fragment;
    if (has_moved && load.whole_shifts != 0) {
      whole = {{from.first}, 0};
      follow_shifts(thread, shifts, load.whole_shifts, k, 0, whole);
    }
    if (load.is_vectorized && k < thread.whole) {
      const std::int64_t first = add_product(whole.addresses[0], k, from.fragment_stride);
      with_bits(load.size,
                [&]<class Bits>(Bits /*type*/) { load_vector_fragment<Bits, N>(to.of(k), first, whole.outside); });
      continue;
    }
    if (has_moved || k == thread.whole) {
      const int last = thread.last_lane<N>(k);
#pragma unroll
      for (int i = 0; i < N; ++i) lanes.addresses[i] = from.lane(whole.addresses[0], i == 0 ? 0 : ::min(i, last));
      lanes.outside = 0 - whole.outside;
      if (load.lane_shifts != 0)
        follow_shifts(thread, shifts + load.whole_shifts * int{sizeof(RowShift)}, load.lane_shifts, k, last, lanes);
    }
    with_bits(load.size, [&]<class Bits>(Bits /*type*/) {
      load_lanes<Bits, N>(to.of(k), lanes.outside,
                          [&](int i) { return add_product(lanes.addresses[i], k, from.fragment_stride); });
    });
  }
}

/// Runs a list of loads, and waits for them.
template <int N, bool HasShifts>
__device__ __forceinline__ void run_loads(const RowThread& thread, RowRecord record) {
  const RowLoads list = record.as<RowLoads>();
  // Each of these fragments will be waited for in turn, so all are asked for first.
#pragma unroll 1
  for (int left = thread.round == 0 ? list.waiting : list.waiting_later, at = thread.origin + list.first_waiting;
       left > 0; --left) {
    const auto load = record_at<RowTransfer>(at);
    Strided(thread, load.operand, record.grid()).prefetch<N>(0, thread.count(load.shape));
    at += load.bytes;
  }
#pragma unroll 1
  for (int left = list.command.number, at = record.address + int{sizeof(RowLoads)}; left > 0; --left) {
    const auto load = record_at<RowTransfer>(at);
    const Strided from(thread, load.operand, record.grid());
    const int count = thread.owns(load.value) ? thread.count(load.shape) : 0;
    if (HasShifts && load.bytes > sizeof(RowTransfer)) {
      if constexpr (HasShifts) load_shifted<N>(thread, load, from, count, at + int{sizeof(RowTransfer)});
    } else {
      with_bits(load.size, [&]<class Bits>(Bits /*type*/) { load_plain<Bits, N>(thread, load, from, count); });
    }
    if (load.ahead != 0 && thread.round < thread.last_round[0]) from.prefetch<N>(load.ahead, count);
    at += load.bytes;
  }
  wait_for_copies();
}

template <int N>
__device__ __forceinline__ void run_store(const RowThread& thread, RowRecord record) {
  const auto store = record.read<RowTransfer>(sizeof(RowCommand));
  Strided to(thread, store.operand, record.grid());
  int count = thread.count(store.shape);
  if (record.as<RowCommand>().number != 0) {
    to.first += offset_of(record.as<RowSplit>(sizeof(RowCommand) + sizeof(RowTransfer)), record.grid());
  } else if (store.shape < 24 &&
             ((store.shape < 16 && thread.at[0] != 0) || ((store.shape & 8) == 0 && thread.at[1] != 0))) {
    count = 0;  // Several threads have a result that lacks a dimension of the tile, and the first stores it.
  }
  const RowPlace from = thread.place(store.value);
  with_bits(store.size, [&]<class Bits>(Bits /*type*/) {
    Packed<Bits, N> packed;
    int k = 0;
    if (store.shape < 16) {
#pragma unroll 1
      for (; k < count; ++k) store_element(to.fragment(k), read_lanes<Bits, 1>(from.of(k)).element[0]);
    }
#pragma unroll 1
    for (const int end = store.is_vectorized ? ::min(count, thread.whole) : 0; k < end; ++k) {
      read_words<sizeof(packed)>(packed.words, from.of(k));
      write_global_words<sizeof(packed)>(packed.words, to.fragment(k));
    }
#pragma unroll 1
    for (; k < count; ++k) {
      const Fragment<Bits, N> values = read_lanes<Bits, N>(from.of(k));
      const int last = thread.last_lane<N>(k);
      std::int64_t address = to.fragment(k);
#pragma unroll
      for (int i = 0; i < N; ++i, address = to.lane(address, 1)) {
        if (i == 0 || i <= last) store_element(address, values.element[i]);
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
