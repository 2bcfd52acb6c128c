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

/// Brings the line at an address into L2, unless `is_wanted` is 0.
__device__ __forceinline__ void prefetch_line([[maybe_unused]] std::int64_t address, [[maybe_unused]] int is_wanted) {
#if defined(__CUDA_ARCH__)
  asm volatile("{.reg .pred p; setp.ne.s32 p, %1, 0; @p prefetch.global.L2 [%0];}" ::"l"(address), "r"(is_wanted));
#endif
}

/// A thread's part of a load or a store.
struct ThreadTransfer {
  RowPlace place;
  std::int64_t first;
  int lane_stride;
  int fragment_stride;
  /// The distance to what the next round loads, or 0.
  int ahead;

  __device__ __forceinline__ ThreadTransfer(const RowThread& thread, const RowTransfer& record, const RowGrid& grid)
      : place(thread.place(record.value)),
        first(thread.address(record.operand)),
        lane_stride(lane_stride_of(record.operand, grid)),
        fragment_stride(record.operand.fragment_stride),
        ahead(thread.round < thread.last_round[0] ? record.value.ahead : 0) {}

  __device__ __forceinline__ std::int64_t fragment(int k) const { return add_product(first, k, fragment_stride); }
  __device__ __forceinline__ std::int64_t lane(std::int64_t start, int i) const {
    return add_product(start, i, lane_stride);
  }

  /// Neighbouring threads prefetch different lanes, so that they cover a striped fragment too.
  template <int N>
  __device__ __forceinline__ std::int64_t lane_to_prefetch(std::int64_t start) const {
    return lane(start, thread_index() & (N - 1));
  }
};

/// Calls `visit(transfer, k)` for the fragments from `begin` to `end` of each of a command's records.
template <class Visit>
__device__ __forceinline__ void for_each_transferred(const RowThread& thread, RowRecord record, int begin, int end,
                                                     const Visit& visit) {
  if (begin >= end) return;
  int left = record.controls().number;
#pragma unroll 1
  do {
    const ThreadTransfer transfer(thread, record.read<RowTransfer>(), record.grid());
    record.address += int{sizeof(RowTransfer)};
    int k = begin;
#pragma unroll 1
    do {
      visit(transfer, k);
    } while (++k < end);
  } while (--left > 0);
}

/// Calls `visit(transfer, address of the RowShifts, shifts)` for each record of a shifted load.
template <class Visit>
__device__ __forceinline__ void for_each_shifted(const RowThread& thread, RowRecord record, const Visit& visit) {
  int left = record.controls().number;
#pragma unroll 1
  do {
    const ThreadTransfer transfer(thread, record.read<RowTransfer>(), record.grid());
    const auto shifts = record.read<RowShifts>(sizeof(RowTransfer));
    record.address += int{sizeof(RowTransfer) + sizeof(RowShifts)};
    visit(transfer, record.address, shifts);
    record.address += (shifts.of_fragments + shifts.of_lanes) * int{sizeof(RowShift)};
  } while (--left > 0);
}

/// Loads `count` fragments of elements of `size` bytes, under the RowShifts at a shared address.
template <int N>
__device__ __forceinline__ void load_shifted(const RowThread& thread, const ThreadTransfer& load, int size, int count,
                                             int at, const RowShifts& shifts) {
  // These are as for fragment 0, but with the tests and corrections of the current one.
  LaneSources<1> whole{{load.first}, 0};
  LaneSources<N> lanes{};
  const std::int64_t prefetched = load.lane_to_prefetch<N>(load.first + load.ahead);
  int k = 0;
#pragma unroll 1
  do {
    prefetch_line(add_product(prefetched, k, load.fragment_stride), load.ahead);
    const bool has_moved = k == 0 || shifts.vary_with_fragment != 0;
    if (has_moved && shifts.of_fragments != 0) {
      whole = {{load.first}, 0};
      follow_shifts(thread, at, shifts.of_fragments, k, 0, whole);
    }
    if (shifts.is_vectorized != 0 && k < thread.whole) {
      const std::int64_t first = add_product(whole.addresses[0], k, load.fragment_stride);
      with_bits(size, [&]<class Bits>(Bits /*type*/) {
        load_vector_fragment<Bits, N>(load.place.of(k), first, whole.outside);
      });
      continue;
    }
    if (has_moved || k == thread.whole) {
      const int last = thread.last_lane<N>(k);
#pragma unroll
      for (int i = 0; i < N; ++i) lanes.addresses[i] = load.lane(whole.addresses[0], i == 0 ? 0 : ::min(i, last));
      lanes.outside = 0 - whole.outside;
      if (shifts.of_lanes != 0)
        follow_shifts(thread, at + shifts.of_fragments * int{sizeof(RowShift)}, shifts.of_lanes, k, last, lanes);
    }
    with_bits(size, [&]<class Bits>(Bits /*type*/) {
      load_lanes<Bits, N>(load.place.of(k), lanes.outside,
                          [&](int i) { return add_product(lanes.addresses[i], k, load.fragment_stride); });
    });
  } while (++k < count);
}

template <class Bits, int N>
__device__ __forceinline__ void load_views(const RowThread& thread, RowRecord record, int count) {
  const auto access = record.controls().access;
  if (access == RowAccess::vectors) {
    for_each_transferred(thread, record, 0, ::min(count, thread.whole), [](const ThreadTransfer& load, int k) {
      load_vector_fragment<Bits, N>(load.place.of(k), load.fragment(k), 0);
      prefetch_line(load.fragment(k) + load.ahead, load.ahead);
    });
  } else if (access == RowAccess::uniform) {
    for_each_transferred(thread, record, 0, count, [](const ThreadTransfer& load, int k) {
      const std::int64_t address = load.fragment(k);
      prefetch_line(address + load.ahead, load.ahead);
      if constexpr (sizeof(Bits) < 4) {
        write_uniform<Bits, N>(load.place.of(k), load_element<Bits>(address));
      } else {
        load_lanes<Bits, N>(load.place.of(k), 0, [&](int /*lane*/) { return address; });
      }
    });
  } else {
    const int begin = access == RowAccess::tail ? thread.whole : 0;
    for_each_transferred(thread, record, begin, count, [&](const ThreadTransfer& load, int k) {
      const std::int64_t first = load.fragment(k);
      const int last = thread.last_lane<N>(k);
      prefetch_line(load.lane_to_prefetch<N>(first + load.ahead), load.ahead);
      load_lanes<Bits, N>(load.place.of(k), 0,
                          [&](int i) { return i == 0 ? first : load.lane(first, ::min(i, last)); });
    });
  }
}

template <int N, bool HasShifts>
__device__ __forceinline__ void run_loads(const RowThread& thread, RowRecord record) {
  const int size = record.controls().size;
  const int count = thread.owns(record.read<RowRegister>()) ? thread.count(record.controls()) : 0;
  if (!HasShifts || record.controls().access != RowAccess::shifted) {
    with_bits(size, [&]<class Bits>(Bits /*type*/) { load_views<Bits, N>(thread, record, count); });
  } else if constexpr (HasShifts) {
    if (count > 0) {
      for_each_shifted(thread, record, [&](const ThreadTransfer& load, int at, const RowShifts& shifts) {
        load_shifted<N>(thread, load, size, count, at, shifts);
      });
    }
  }
  if (record.controls().waits) wait_for_copies();
}

/// Asks for the fragments of loads that cannot be asynchronous, since each of them will be waited for in turn.
template <int N, bool HasShifts>
__device__ __forceinline__ void run_prefetch(const RowThread& thread, RowRecord record) {
  const int count = record.controls().is_once && thread.round > 0 ? 0 : thread.count(record.controls());
  const auto prefetch = [](const ThreadTransfer& load, int k) {
    prefetch_line(load.lane_to_prefetch<N>(load.fragment(k)), 1);
  };
  if (!HasShifts || record.controls().access != RowAccess::shifted)
    return for_each_transferred(thread, record, 0, count, prefetch);
  for_each_shifted(thread, record, [&](const ThreadTransfer& load, int /*at*/, const RowShifts& /*shifts*/) {
#pragma unroll 1
    for (int k = 0; k < count; ++k) prefetch(load, k);
  });
}

/// Stores `count` fragments of each record, `offset` bytes after where its operand says.
template <class Bits, int N>
__device__ __forceinline__ void store_views(const RowThread& thread, RowRecord record, int count, std::int64_t offset) {
  const auto access = record.controls().access;
  if (access == RowAccess::vectors) {
    for_each_transferred(thread, record, 0, ::min(count, thread.whole), [&](const ThreadTransfer& store, int k) {
      Packed<Bits, N> packed;
      read_words<sizeof(packed)>(packed.words, store.place.of(k));
      write_global_words<sizeof(packed)>(packed.words, store.fragment(k) + offset);
    });
  } else if (access == RowAccess::uniform) {
    for_each_transferred(thread, record, 0, count, [&](const ThreadTransfer& store, int k) {
      store_element(store.fragment(k) + offset, read_lanes<Bits, 1>(store.place.of(k)).element[0]);
    });
  } else {
    const int begin = access == RowAccess::tail ? thread.whole : 0;
    for_each_transferred(thread, record, begin, count, [&](const ThreadTransfer& store, int k) {
      const Fragment<Bits, N> values = read_lanes<Bits, N>(store.place.of(k));
      const int last = thread.last_lane<N>(k);
      const std::int64_t first = store.fragment(k) + offset;
#pragma unroll
      for (int i = 0; i < N; ++i) {
        if (i == 0 || i <= last) store_element(i == 0 ? first : store.lane(first, i), values.element[i]);
      }
    });
  }
}

template <int N>
__device__ __forceinline__ void run_stores(const RowThread& thread, RowRecord record) {
  const RowControls command = record.controls();
  // Several threads have a result that lacks a dimension of the tile, and the first stores it.
  const bool is_repeated =
      (((command.shape & 16) == 0 ? thread.at[0] : 0) | ((command.shape & 8) == 0 ? thread.at[1] : 0)) != 0;
  const int count = is_repeated && !command.is_once ? 0 : thread.count(command);
  std::int64_t offset = 0;
  if (__builtin_expect(command.is_once, false))
    offset = offset_of(record.as<RowSplit>(sizeof(RowTransfer)), record.grid());
  with_bits(command.size, [&]<class Bits>(Bits /*type*/) { store_views<Bits, N>(thread, record, count, offset); });
}

/// Zeroes `number` bytes in each fragment of the register that is the command's record.
__device__ __forceinline__ void run_clear(const RowThread& thread, RowRecord record) {
  constexpr std::uint32_t zeros[4] = {};
  const RowPlace to = thread.place(record.read<RowRegister>());
#pragma unroll 1
  for (int k = 0; k < record.grid().fragments; ++k) {
#pragma unroll 1
    for (int at = 0; at < record.controls().number; at += chunk_bytes)
      store_vector<chunk_bytes>(zeros, address_of_byte(to.of(k), at));
  }
}

}  // namespace tensorkit::detail::cuda
