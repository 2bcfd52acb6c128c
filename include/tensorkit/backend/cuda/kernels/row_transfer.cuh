#pragma once

// The commands of the row kernel that move fragments between global and shared memory. They move bits, so one copy of
// this code serves all element types, and no formula has to know how its operands lie in memory.
//
// A fragment that is contiguous and aligned moves in 16-byte chunks, and any other lane by lane. Loads also follow the
// simple indices of `cat`, `pad`, `roll` and lookups of rows. Those are piecewise affine, so a fragment that lies
// within one piece is loaded as from a plain view, and only one that straddles an edge computes an address for each
// lane.

#include <cstddef>
#include <cstdint>
#include <type_traits>

#include <tensorkit/backend/cuda/kernels/load.cuh>
#include <tensorkit/backend/cuda/kernels/row_thread.cuh>
#include <tensorkit/backend/cuda/plan/row_program.hpp>

namespace tensorkit::detail::cuda {

/// Starts a copy of 4, 8 or 16 aligned bytes through the L1 cache, where the neighbouring bytes stay for the next copy.
template <int Bytes>
__device__ __forceinline__ void copy_cached(int to, std::int64_t from) {
#if __CUDA_ARCH__ >= 800
  asm volatile("cp.async.ca.shared.global [%0], [%1], %2;" ::"r"(shared_address(to)), "l"(from), "n"(Bytes));
#else
  shared_at<Piece<Bytes>>(to) = *reinterpret_cast<const Piece<Bytes>*>(from);
#endif
}

/// The object at an address, which the compiler may then access with the instructions for global memory.
template <class T>
__device__ __forceinline__ T& global_at(std::int64_t address) {
#if defined(__CUDA_ARCH__)
  return *static_cast<T*>(__cvta_global_to_generic(static_cast<std::size_t>(address)));
#else
  return *reinterpret_cast<T*>(address);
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

/// Where the lanes of a fragment are in global memory.
struct FragmentSource {
  std::int64_t address;
  int lane_stride;
  /// Whether the first lane is read at all. If not, it is 0.
  bool is_inside = true;
  /// Whether all lanes are as the first, and evenly spaced. The stride means nothing otherwise.
  bool is_affine = true;
};

/// The distance between the lanes of an operand.
__device__ __forceinline__ int lane_stride_of(const RowOperand& operand) {
  return operand.strides[0] * (1 << current_grid().log_gap);
}

/// Applies the shifts that follow `load` in shared memory to the lanes from `lane` to `lane + span` of fragment k.
/// `address` is that of the thread's first element, before any shift.
__device__ __forceinline__ FragmentSource follow_shifts(const RowTransfer& load, const RowThread& thread,
                                                        std::int64_t address, int k, int lane, int span) {
  FragmentSource source{0, lane_stride_of(load.operand)};
  source.address = add_product(add_product(address, k, load.operand.fragment_stride), lane, source.lane_stride);
  int index[Reindexings::max_depth];
  int slope[Reindexings::max_depth];
#pragma unroll
  for (int j = 0; j < Reindexings::max_depth; ++j) {
    if (j >= load.shifts) break;
    const RowShift shift = reinterpret_cast<const RowShift*>(&load + 1)[j];
    if (shift.lookup.base >= 0) {
      const std::int64_t wide = read_lanes<std::int64_t, 1>(thread.place(shift.lookup).of(k), lane).element[0];
      index[j] = wide >= 0 && wide < shift.extent ? static_cast<int>(wide) : -1;
      slope[j] = 0;
      source.is_affine &= shift.lookup.is_uniform != 0;
    } else {
      int step = lane_stride_of(shift.position);
      int first = static_cast<int>(shift.position.origin) + k * shift.position.fragment_stride + lane * step;
#pragma unroll
      for (int d = 0; d < row_rank; ++d) first += thread.at[d] * shift.position.strides[d];
#pragma unroll
      for (int i = 0; i < j; ++i) {
        first += index[i] * shift.outer_strides[i];
        step += slope[i] * shift.outer_strides[i];
      }
      const int last = first + span * step;
      source.is_affine &= (first ^ last) >= 0 && ((first - shift.extent) ^ (last - shift.extent)) >= 0;
      const int scale = first < 0 ? shift.slope[0] : first < shift.extent ? 1 : shift.slope[1];
      index[j] = scale * first + (first < 0 ? shift.offset[0] : first < shift.extent ? 0 : shift.offset[1]);
      slope[j] = scale * step;
    }
    if (static_cast<unsigned>(index[j]) >= static_cast<unsigned>(shift.extent)) {
      source.is_inside = false;
      break;
    }
    source.address = add_product(source.address, index[j], shift.stride);
    source.lane_stride += slope[j] * shift.stride;
  }
  return source;
}

/// Calls `visit(move)` with a function `move(at, address)` that passes the pieces of a contiguous, aligned fragment of
/// N elements to `move_piece`. So the size is tested once for all fragments.
template <int N, class MovePiece, class Visit>
__device__ __forceinline__ void with_pieces(int size, const MovePiece& move_piece, const Visit& visit) {
  with_bits(size, [&]<class Bits>(Bits /*type*/) {
    constexpr int bytes = N * sizeof(Bits);
    visit([&](int at, std::int64_t address) {
#pragma unroll
      for (int c = 0; c * chunk_bytes < bytes; ++c) {
        move_piece(std::integral_constant<int, bytes>{}, at + c * row_chunk_pitch, address + c * chunk_bytes);
      }
    });
  });
}

/// Starts to load a piece of a fragment. Only a fragment of one chunk gains nothing from the L1 cache.
struct LoadPiece {
  template <int Bytes>
  __device__ __forceinline__ void operator()(std::integral_constant<int, Bytes> /*whole*/, int to,
                                             std::int64_t from) const {
    if constexpr (Bytes == chunk_bytes) {
      AsyncCopy::chunk(to, from);
    } else {
      copy_cached<sizeof(Piece<Bytes>)>(to, from);
    }
  }
};

struct StorePiece {
  template <int Bytes>
  __device__ __forceinline__ void operator()(std::integral_constant<int, Bytes> /*whole*/, int from,
                                             std::int64_t to) const {
    global_at<Piece<Bytes>>(to) = shared_at<Piece<Bytes>>(from);
  }
};

/// Loads a fragment lane by lane, each from `address_of(lane)`. With `MayBeOutside`, an address of 0 gives a 0.
template <class Bits, int N, bool MayBeOutside, class AddressOf>
__device__ __forceinline__ void load_lanes(int to, const AddressOf& address_of) {
  constexpr int size = sizeof(Bits);
  if constexpr (size >= 4 && !MayBeOutside) {
#pragma unroll
    for (int i = 0; i < N; ++i) copy_cached<size>(offset_of_byte(to, i * size), address_of(i));
  } else {
    Fragment<Bits, N> values;
#pragma unroll
    for (int i = 0; i < N; ++i) {
      const std::int64_t address = address_of(i);
      values.element[i] = MayBeOutside && address == 0 ? Bits{} : global_at<const Bits>(address);
    }
    write_lanes<Bits, N>(to, 0, values);
  }
}

/// Loads `count` fragments whose lanes are `stride` bytes apart. Each has the lanes up to `last`, and repeats that one.
template <int N>
__device__ __forceinline__ void load_strided(RowPlace to, std::int64_t from, int fragment_stride, int stride, int count,
                                             int last, int size) {
  with_bits(size, [&]<class Bits>(Bits /*type*/) {
    int lanes[N];
#pragma unroll
    for (int i = 0; i < N; ++i) lanes[i] = ::min(i, last);
#pragma unroll 1
    for (; count > 0; --count, to.at += to.pitch, from += fragment_stride) {
      load_lanes<Bits, N, false>(to.at, [&](int i) { return add_product(from, lanes[i], stride); });
    }
  });
}

__device__ __forceinline__ void clear_fragment(int to, int bytes) {
#pragma unroll 1
  for (; bytes > 0; bytes -= chunk_bytes, to += row_chunk_pitch) shared_at<Piece<chunk_bytes>>(to) = {};
}

/// Loads a fragment that straddles an edge of `cat`, `pad` or `roll`, or whose lanes are looked up one by one.
template <int N>
static __device__ __noinline__ void load_scattered(int record, RowThread thread, int k, int last) {
  const RowTransfer& load = shared_at<RowTransfer>(record);
  const std::int64_t address = thread.address(load.operand);
  std::int64_t addresses[N] = {};
  // The addresses move up through their registers, since indexing them in a loop would put them in local memory.
#pragma unroll 1
  for (int lane = 0; lane < N; ++lane) {
    const FragmentSource source = follow_shifts(load, thread, address, k, ::min(lane, last), 0);
#pragma unroll
    for (int i = 1; i < N; ++i) addresses[i - 1] = addresses[i];
    addresses[N - 1] = source.is_inside ? source.address : 0;
  }
  with_bits(load.size, [&]<class Bits>(Bits /*type*/) {
    load_lanes<Bits, N, true>(thread.place(load.value).of(k), [&](int i) { return addresses[i]; });
  });
}

/// Loads the fragments from k up to `end`, which are evenly spaced.
template <int N>
__device__ __forceinline__ void load_fragments(const RowThread& thread, const RowTransfer& load, FragmentSource source,
                                               bool is_vectorized, int k, int end) {
  const int step = load.operand.fragment_stride;
  RowPlace to = thread.place(load.value);
  to.at = to.of(k);
  // A value that is constant along the row has only one lane to load.
  const int whole = load.shape < 16 ? k : ::max(::min(thread.whole, end), k);
  if (is_vectorized) {
    with_pieces<N>(load.size, LoadPiece{}, [&](const auto& move) {
#pragma unroll 1
      for (; k < whole; ++k, to.at += to.pitch, source.address += step) move(to.at, source.address);
    });
  }
#pragma unroll 1
  while (k < end) {
    const int count = (k < whole ? whole : end) - k;
    const int last = k < whole ? N - 1 : load.shape < 16 ? 0 : thread.last;
    load_strided<N>(to, source.address, step, source.lane_stride, count, last, load.size);
    k += count;
    to.at = to.of(count);
    source.address = add_product(source.address, count, step);
  }
}

template <int N, bool HasShifts>
__device__ __forceinline__ void run_load(const RowThread& thread, int record) {
  const RowTransfer load = shared_at<RowTransfer>(record);
  const int count = thread.owns(load.value) ? thread.count(load.shape) : 0;
  const std::int64_t address = thread.address(load.operand);

  if constexpr (!HasShifts) {
    load_fragments<N>(thread, load, {address, lane_stride_of(load.operand)}, load.is_vectorized != 0, 0, count);
  } else {
#pragma unroll 1
    for (int k = 0, end = 0; k < count; k = end) {
      end = load.shifts_with_fragment != 0 ? k + 1 : count;
      const int last = load.shape < 16 ? 0 : thread.last_lane<N>(k);
      const FragmentSource source = follow_shifts(shared_at<RowTransfer>(record), thread, address, k, 0, last);
      if (source.is_affine && source.is_inside) {
        const int flaws = (source.lane_stride ^ load.size) |
                          ((static_cast<int>(source.address) | load.operand.fragment_stride) & (chunk_bytes - 1));
        load_fragments<N>(thread, load, source, load.is_vectorized != 0 || flaws == 0, k, end);
        continue;
      }
#pragma unroll 1
      for (; k < end; ++k) {
        source.is_affine ? clear_fragment(thread.place(load.value).of(k), N * load.size)
                         : load_scattered<N>(record, thread, k, last);
      }
    }
  }
}

/// Runs the list of `left` loads at `record`, and waits for them.
template <int N, bool HasShifts>
__device__ __forceinline__ void run_loads(const RowThread& thread, int record, int left) {
#pragma unroll 1
  for (record += sizeof(RowCommand); left > 0; --left) {
    const int shifts = HasShifts ? shared_at<RowTransfer>(record).shifts : 0;
    run_load<N, HasShifts>(thread, record);
    record += static_cast<int>(sizeof(RowTransfer) + shifts * sizeof(RowShift));
  }
  wait_for_copies();
}

/// Stores `count` fragments whose lanes are `stride` bytes apart, each up to the lane `last`.
template <int N>
__device__ __forceinline__ void store_strided(RowPlace from, std::int64_t to, int fragment_stride, int stride,
                                              int count, int last, int size) {
  with_bits(size, [&]<class Bits>(Bits /*type*/) {
#pragma unroll 1
    for (; count > 0; --count, from.at += from.pitch, to += fragment_stride) {
      const Fragment<Bits, N> values = read_lanes<Bits, N>(from.at);
#pragma unroll
      for (int i = 0; i < N; ++i) {
        if (i <= last) global_at<Bits>(add_product(to, i, stride)) = values.element[i];
      }
    }
  });
}

template <int N>
__device__ __forceinline__ void run_store(const RowThread& thread, int record) {
  record += sizeof(RowCommand);
  const RowTransfer store = shared_at<RowTransfer>(record);
  const int step = store.operand.fragment_stride;
  std::int64_t to = thread.address(store.operand);
  int count = thread.count(store.shape);
  if (store.is_partial != 0) {
    to += offset_of(shared_at<RowSplit>(record + sizeof(RowTransfer)));
  } else if ((store.shape < 16 && thread.at[0] != 0) || ((store.shape & 8) == 0 && thread.at[1] != 0)) {
    count = 0;  // Several threads have a result that lacks a dimension of the tile, and the first stores it.
  }
  const int whole = store.shape < 16 ? 0 : ::min(thread.whole, count);
  RowPlace from = thread.place(store.value);
  int k = 0;
  if (store.is_vectorized != 0) {
    with_pieces<N>(store.size, StorePiece{}, [&](const auto& move) {
#pragma unroll 1
      for (; k < whole; ++k, from.at += from.pitch, to += step) move(from.at, to);
    });
  }
#pragma unroll 1
  while (k < count) {
    const int run = (k < whole ? whole : count) - k;
    store_strided<N>(from, to, step, lane_stride_of(store.operand), run,
                     k < whole          ? N - 1
                     : store.shape < 16 ? 0
                                        : thread.last,
                     store.size);
    k += run;
    from.at = from.of(run);
    to = add_product(to, run, step);
  }
}

/// Zeroes `number` bytes in each fragment of the register that follows the command.
__device__ __forceinline__ void run_clear(const RowThread& thread, int record) {
  const RowPlace place = thread.place(shared_at<RowRegister>(record + sizeof(RowCommand)));
#pragma unroll 1
  for (int k = 0; k < current_grid().fragments; ++k) clear_fragment(place.of(k), shared_at<RowCommand>(record).number);
}

}  // namespace tensorkit::detail::cuda
