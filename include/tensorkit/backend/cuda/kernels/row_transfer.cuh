#pragma once

// The commands of the row kernel that move fragments between global and shared memory. They move bits, so one copy of
// this code serves all element types, and no formula has to know how its operands lie in memory.
//
// A fragment that is contiguous and aligned moves in 16-byte chunks, and any other lane by lane. Loads also follow the
// simple indices of `cat`, `pad`, `roll` and lookups of rows. Those are piecewise affine, so fragments that lie within
// one piece are loaded as from a plain view, and only one that straddles an edge computes an address for each lane.

#include <cstddef>
#include <cstdint>
#include <type_traits>

#include <tensorkit/backend/cuda/kernels/load.cuh>
#include <tensorkit/backend/cuda/kernels/row_lanes.cuh>
#include <tensorkit/backend/cuda/kernels/row_shifts.cuh>
#include <tensorkit/backend/cuda/kernels/row_thread.cuh>
#include <tensorkit/backend/cuda/plan/row_program.hpp>

namespace tensorkit::detail::cuda {

/// Starts a copy of 4, 8 or 16 aligned bytes. If they are `Partial`, their neighbours stay in L1 for the next copy.
template <int Bytes, bool Partial>
__device__ __forceinline__ void start_copy(int to, std::int64_t from) {
#if __CUDA_ARCH__ >= 800
  if constexpr (Partial) {
    asm volatile("cp.async.ca.shared.global [%0], [%1], %2;" ::"r"(to), "l"(from), "n"(Bytes));
  } else {
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16;" ::"r"(to), "l"(from));
  }
#else
  std::uint32_t words[Bytes / 4];
  load_global<Bytes>(words, from);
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

/// Starts to load `count` fragments that are contiguous and aligned.
template <int N>
__device__ __forceinline__ void load_vectors(RowPlace to, std::int64_t from, int fragment_stride, int count, int size) {
  with_bits(size, [&]<class Bits>(Bits /*type*/) {
    constexpr int bytes = N * sizeof(Bits);
#pragma unroll 1
    for (int k = 0; k < count; ++k) {
      const std::int64_t address = add_product(from, k, fragment_stride);
#pragma unroll
      for (int c = 0; c * chunk_bytes < bytes; ++c)
        start_copy<piece_bytes<bytes>, bytes != chunk_bytes>(to.of(k) + c * row_chunk_pitch, address + c * chunk_bytes);
    }
  });
}

/// Brings into L2 what the team will load in its next round. Neighbouring threads name different lanes, so that they
/// cover a striped fragment too.
template <int N>
__device__ __forceinline__ void prefetch([[maybe_unused]] const RowThread& thread, [[maybe_unused]] int ahead,
                                         [[maybe_unused]] const FragmentSource& source, [[maybe_unused]] int count) {
#if defined(__CUDA_ARCH__)
  if (ahead == 0 || thread.tiles_left[0] <= 0) return;
  const std::int64_t first = add_product(source.address + ahead, thread_index() & (N - 1), source.lane_stride);
#pragma unroll 1
  for (int k = 0; k < count; ++k)
    asm volatile("prefetch.global.L2 [%0];" ::"l"(add_product(first, k, source.fragment_stride)));
#endif
}

/// Loads a fragment lane by lane, each from `address_of(lane)`. The lanes in the set `outside` are 0.
template <class Bits, int N, class AddressOf>
__device__ __forceinline__ void load_lanes(int to, unsigned outside, const AddressOf& address_of) {
  constexpr int size = sizeof(Bits);
  if constexpr (size >= 4) {
#pragma unroll
    for (int i = 0; i < N; ++i) {
      (outside >> i & 1) != 0 ? write_lanes<Bits, 1>(to, i, {})
                              : start_copy<size, true>(address_of_byte(to, i * size), address_of(i));
    }
  } else {
    Fragment<Bits, N> values;
#pragma unroll
    for (int i = 0; i < N; ++i)
      values.element[i] = (outside >> i & 1) != 0 ? Bits{} : load_element<Bits>(address_of(i));
    write_lanes<Bits, N>(to, 0, values);
  }
}

/// Loads `count` fragments whose lanes are evenly spaced. Each has the lanes up to `last`, and repeats that one.
template <int N>
__device__ __forceinline__ void load_strided(RowPlace to, const FragmentSource& source, int count, int last, int size) {
  with_bits(size, [&]<class Bits>(Bits /*type*/) {
    int lanes[N];
#pragma unroll
    for (int i = 0; i < N; ++i) lanes[i] = ::min(i, last);
#pragma unroll 1
    for (int k = 0; k < count; ++k) {
      const std::int64_t first = add_product(source.address, k, source.fragment_stride);
      load_lanes<Bits, N>(to.of(k), 0, [&](int i) { return add_product(first, lanes[i], source.lane_stride); });
    }
  });
}

/// Loads `count` fragments that each have one value in all lanes.
template <int N>
__device__ __forceinline__ void load_repeated(RowPlace to, const FragmentSource& source, int count, int size) {
  with_bits(size, [&]<class Bits>(Bits /*type*/) {
#pragma unroll 1
    for (int k = 0; k < count; ++k)
      write_uniform<Bits, N>(to.of(k), load_element<Bits>(add_product(source.address, k, source.fragment_stride)));
  });
}

__device__ __forceinline__ void clear_fragments(RowPlace to, int count, int bytes) {
  constexpr std::uint32_t zeros[4] = {};
#pragma unroll 1
  for (int k = 0; k < count; ++k) {
#pragma unroll 1
    for (int at = 0; at < bytes; at += chunk_bytes) store_vector<chunk_bytes>(zeros, address_of_byte(to.of(k), at));
  }
}

/// Loads fragments that straddle an edge of `cat`, `pad` or `roll`, or whose lanes are looked up one by one. If there
/// are several, no shift differs among them.
template <int N>
static __device__ __noinline__ void load_scattered(RowThread thread, RowRecord record, FragmentRange range) {
  const auto load = record.read<RowTransfer>();
  const LaneSources<N> lanes = follow_shifts_of_lanes<N>(thread, record, load, range);
  const RowPlace to = thread.place(load.value);
  with_bits(load.size, [&]<class Bits>(Bits /*type*/) {
#pragma unroll 1
    for (int k = 0; k < range.count; ++k) {
      load_lanes<Bits, N>(to.of(range.first + k), lanes.outside,
                          [&](int i) { return add_product(lanes.addresses[i], k, load.operand.fragment_stride); });
    }
  });
}

template <int N, bool HasShifts>
__device__ __forceinline__ void run_load(const RowThread& thread, RowRecord record, const RowTransfer& load) {
  const int count = thread.owns(load.value) ? thread.count(load.shape) : 0;
  const std::int64_t address = thread.address(load.operand);
  const bool has_lanes = load.shape >= 16;
  bool goes_singly = false;
#pragma unroll 1
  for (int k = 0; k < count;) {
    const bool is_whole = has_lanes && k < thread.whole;
    const int end = goes_singly ? k + 1 : is_whole ? ::min(thread.whole, count) : count;
    const FragmentRange range{k, end - k, is_whole ? N - 1 : has_lanes ? thread.last : 0};
    FragmentSource source{add_product(address, k, load.operand.fragment_stride),
                          lane_stride_of(load.operand, record.grid()), load.operand.fragment_stride};
    if constexpr (HasShifts) {
      follow_shifts(thread, record, load.shifts, range, source);
      if (!source.is_affine && range.count > 1 && load.shifts_with_fragment != 0) {
        goes_singly = true;
        continue;
      }
    }
    const RowPlace to{thread.place(load.value).of(k), load.value.pitch};
    k = end;
    if (HasShifts && !source.is_affine) {
      if constexpr (HasShifts) load_scattered<N>(thread, record, range);
    } else if (HasShifts && !source.is_inside) {
      clear_fragments(to, range.count, N * load.size);
    } else {
      const int alignment = ::min(N * load.size, chunk_bytes);
      const int flaws = (source.lane_stride ^ load.size) |
                        ((static_cast<int>(source.address) | source.fragment_stride) & (alignment - 1));
      is_whole&& flaws == 0     ? load_vectors<N>(to, source.address, source.fragment_stride, range.count, load.size)
      : source.lane_stride == 0 ? load_repeated<N>(to, source, range.count, load.size)
                                : load_strided<N>(to, source, range.count, range.last, load.size);
      prefetch<N>(thread, load.ahead, source, range.count);
    }
  }
}

/// Runs a list of loads, and waits for them.
template <int N, bool HasShifts>
__device__ __forceinline__ void run_loads(const RowThread& thread, RowRecord record) {
  const RowCommand command = record.as<RowCommand>();
  record.skip(sizeof(RowCommand));
#pragma unroll 1
  for (int left = command.shape; left > 0; --left, record.skip(sizeof(RowTransfer))) {
    const auto load = record.read<RowTransfer>();
    const int count = thread.count(load.shape);
    const FragmentSource source{thread.address(load.operand), 0, load.operand.fragment_stride};
    load_vectors<N>(thread.place(load.value), source.address, source.fragment_stride, count, load.size);
    prefetch<N>(thread, load.ahead, source, count);
  }
#pragma unroll 1
  for (int left = command.number; left > 0; --left) {
    const auto load = record.read<RowTransfer>();
    run_load<N, HasShifts>(thread, record, load);
    record.skip(sizeof(RowTransfer) + (HasShifts ? load.shifts * sizeof(RowShift) : 0));
  }
  wait_for_copies();
}

template <int N>
__device__ __forceinline__ void run_store(const RowThread& thread, RowRecord record) {
  record.skip(sizeof(RowCommand));
  const auto store = record.read<RowTransfer>();
  std::int64_t to = thread.address(store.operand);
  int count = thread.count(store.shape);
  if (store.is_partial != 0) {
    to += offset_of(record.as<RowSplit>(sizeof(RowTransfer)), record.grid());
  } else if ((store.shape < 16 && thread.at[0] != 0) || ((store.shape & 8) == 0 && thread.at[1] != 0)) {
    count = 0;  // Several threads have a result that lacks a dimension of the tile, and the first stores it.
  }
  const int whole = store.shape < 16 ? 0 : thread.whole;
  const int stride = lane_stride_of(store.operand, record.grid());
  const RowPlace from = thread.place(store.value);
  with_bits(store.size, [&]<class Bits>(Bits /*type*/) {
#pragma unroll 1
    for (int k = 0; k < count; ++k) {
      Packed<Bits, N> packed;
      read_words<sizeof(packed)>(packed.words, from.of(k));
      const std::int64_t first = add_product(to, k, store.operand.fragment_stride);
      if (k < whole && store.is_vectorized != 0) {
        write_global_words<sizeof(packed)>(packed.words, first);
        continue;
      }
      const int last = k < whole ? N - 1 : store.shape < 16 ? 0 : thread.last;
      const Fragment<Bits, N> values = packed.unpack();
      store_element(first, values.element[0]);
      if (last == 0) continue;
#pragma unroll
      for (int i = 1; i < N; ++i) {
        if (i <= last) store_element(add_product(first, i, stride), values.element[i]);
      }
    }
  });
}

/// Zeroes `number` bytes in each fragment of the register that follows the command.
__device__ __forceinline__ void run_clear(const RowThread& thread, RowRecord record) {
  clear_fragments(thread.place(record.read<RowRegister>(sizeof(RowCommand))), record.grid().fragments,
                  record.as<RowCommand>().number);
}

}  // namespace tensorkit::detail::cuda
