#pragma once

// Evaluates a formula along one row of a tile in shared memory: 16 bytes at a time where the row is aligned, and
// otherwise element by element.

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <type_traits>
#include <utility>

#include <tensorkit/backend/cuda/program.hpp>
#include <tensorkit/backend/cuda/tile_io.cuh>
#include <tensorkit/backend/scalar_lanes.hpp>
#include <tensorkit/core/element.hpp>
#include <tensorkit/expr/formula.hpp>

namespace tensorkit::detail {

template <class T, int N>
struct Several {
  T lane[N];
};

/// The part of a formula's context that makes a value N consecutive elements of one thread.
template <int N>
struct ThreadLanes {
  using Lanes = ThreadLanes;

  template <class T>
  using Value = Several<T, N>;

  template <class T>
  __device__ __forceinline__ static Value<T> splat(T value) {
    Value<T> result;
#pragma unroll
    for (int i = 0; i < N; ++i) result.lane[i] = value;
    return result;
  }

  template <class Op, class... Ts>
  __device__ __forceinline__ static auto apply(const Op& op, const Value<Ts>&... values) {
    Value<Compute<decltype(op(Ts{}...))>> result;
    // An op may have a form without branches, which gives the same bits unless it clears `holds`.
    [[maybe_unused]] bool holds = true;
    if constexpr (requires { Op::without_branches(holds, Ts{}...); }) {
#pragma unroll
      for (int i = 0; i < N; ++i) result.lane[i] = Op::without_branches(holds, values.lane[i]...);
      if (__builtin_expect(holds, true)) return result;
    }
#pragma unroll
    for (int i = 0; i < N; ++i) result.lane[i] = op(values.lane[i]...);
    return result;
  }

  __device__ __forceinline__ static Value<bool> active() { return splat(true); }
};

template <int Size, int N>
inline constexpr int alignment_of = Size * N < chunk_bytes ? Size * N : chunk_bytes;

/// N elements as the words that the widest loads and stores move.
template <class T, int N>
struct alignas(alignment_of<sizeof(T), N>) InWords {
  std::uint32_t words[sizeof(T) * N / 4];

  __device__ __forceinline__ Several<Compute<T>, N> unpack() const {
    Several<Compute<T>, N> result;
#pragma unroll
    for (int i = 0; i < N; ++i) {
      constexpr int per_word = sizeof(T) < 4 ? 4 / sizeof(T) : 1;
      if constexpr (std::is_same_v<T, bfloat16>) {
        result.lane[i] = __uint_as_float(i % 2 == 0 ? words[i / 2] << 16 : words[i / 2] & 0xffff0000U);
      } else if constexpr (std::is_same_v<T, bool>) {
        result.lane[i] = (words[i / 4] & 0xffU << (i % 4 * 8)) != 0;
      } else if constexpr (sizeof(T) == 8) {
        result.lane[i] = math::bit_cast<Compute<T>>(words[2 * i] | std::uint64_t{words[2 * i + 1]} << 32);
      } else {
        using Bits = SignedOf<sizeof(T)>;
        result.lane[i] = math::bit_cast<T>(static_cast<Bits>(words[i / per_word] >> (i % per_word * 8 * sizeof(T))));
      }
    }
    return result;
  }

  __device__ __forceinline__ static InWords pack(const Several<Compute<T>, N>& values) {
    InWords result{};
#pragma unroll
    for (int i = 0; i < N; ++i) {
      if constexpr (Float16<T>) {
        if (i % 2 == 0) result.words[i / 2] = round_pair(values.lane[i], values.lane[i | 1]);
      } else {
        const auto bits = math::bit_cast<std::make_unsigned_t<SignedOf<sizeof(T)>>>(values.lane[i]);
        result.words[i * sizeof(T) / 4] |= static_cast<std::uint32_t>(bits) << (i * sizeof(T) % 4 * 8);
        if constexpr (sizeof(T) == 8) result.words[2 * i + 1] = static_cast<std::uint32_t>(bits >> 32);
      }
    }
    return result;
  }

  __device__ __forceinline__ static std::uint32_t round_pair(float low, float high) {
#if __CUDA_ARCH__ >= 800
    std::uint32_t pair;
    if constexpr (std::is_same_v<T, half>) {
      asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
    } else {
      asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
    }
    return pair;
#else
    return T(low).bits | std::uint32_t{T(high).bits} << 16;
#endif
  }
};

/// What a step works with.
struct StepScope {
  const GpuProgram& program;
  const GpuStep& step;
  const Frame& frame;
  /// All steps' words. They stay among the parameters, where the compiler knows that nothing changes them.
  const Word* words;
};

/// A row of the tile: its indices along a step's second and third axes.
struct RowIndex {
  int inner;
  int outer;
  bool exists;

  __device__ __forceinline__ RowIndex(const StepScope& scope, int row) {
    const GpuStep& step = scope.step;
    outer = step.by_inner_rows.quotient(row);
    inner = row - outer * step.inner_rows;
    exists = (inner < scope.frame.extent[step.order[1]]) & (outer < scope.frame.extent[step.order[2]]);
  }
};

/// The stretch of a row that is aligned for every operand that it has been told of.
template <int N>
struct AlignedStretch {
  int head = 0;
  int length = 0;

  __device__ __forceinline__ void propose(int address, int log_size) {
    head = ::max(head, (-address & mask(log_size)) >> log_size);
  }

  __device__ __forceinline__ void confirm(int address, int log_size) {
    if (((address + (head << log_size)) & mask(log_size)) != 0) length = 0;
  }

  __device__ __forceinline__ static int mask(int log_size) { return ::min(N << log_size, chunk_bytes) - 1; }
};

/// Where each slot of formula F is on one row.
template <class F>
class RowCursor {
  static constexpr int count = F::outline.slots;
  static constexpr std::uint32_t positions = F::outline.positions;
  static constexpr std::uint32_t uniform = F::outline.uniform;
  static constexpr std::uint64_t log_sizes = F::outline.log_sizes;
  static constexpr bool may_splat = allows_splat(F::outline);
  template <int S>
  static constexpr int log_size = log_sizes >> (2 * S) & 3;
  template <int S>
  static constexpr int size = 1 << log_size<S>;
  template <int S>
  static constexpr bool is_streamed = ((positions | uniform) >> S & 1) == 0;
  using Slots = std::make_integer_sequence<int, count>;

 public:
  __device__ __forceinline__ RowCursor(const StepScope& scope, RowIndex row)
      : step_(scope.step),
        words_(scope.words + step_.first_word),
        fault_(scope.program.fault),
        length_(scope.frame.extent[step_.order[0]]) {
#pragma unroll
    for (int s = 0; s < count; ++s) {
      const GpuSlot slot = scope.program.table<GpuSlot>(step_.slots_at)[s];
      at_[s] =
          scope.frame.shared[slot.operand] + row.inner * slot.pitch_in_order[1] + row.outer * slot.pitch_in_order[2];
      pitch_[s] = slot.pitch_in_order[0];
      if ((positions >> s & 1) == 0) continue;
      const auto& step = scope.program.operand(slot.operand).step;
      held_[s] = scope.frame.global[slot.operand] + row.inner * step[step_.order[1]] + row.outer * step[step_.order[2]];
      position_step_[s] = step[step_.order[0]];
    }
  }

  /// Calls `one(index, value)` and `several(index, values)` for this lane's share of the row, in order of index.
  /// `out_address` and `out_size` describe memory that `several` writes, if any.
  template <int N, class One, class Many>
    requires(N == 1)
  __device__ __forceinline__ void sweep(int lane, int /*out_address*/, int /*out_size*/, const One& one,
                                        const Many& /*several*/) {
    const int lanes = step_.lanes;
#pragma unroll 1
    for (int i = lane; i < length_; i += lanes)
      one(i, F::template evaluate<0, 0>(Narrow{{}, words_, fault_, *this, i}));
  }

  template <int N, class One, class Many>
  __device__ __forceinline__ void sweep(int lane, int out_address, int out_size, const One& one, const Many& several) {
    const AlignedStretch<N> stretch = aligned_stretch<N>(out_address, out_size, Slots{});
    const int lanes = step_.lanes;
    int i = lane;
    int stop = stretch.length > 0 ? stretch.head : length_;
#pragma unroll 1
    for (;;) {
#pragma unroll 1
      for (; i < stop; i += lanes) one(i, F::template evaluate<0, 0>(Narrow{{}, words_, fault_, *this, i}));
      if (stop == length_) return;
      hold_uniform_slots(Slots{});
      stop += stretch.length;
#pragma unroll 1
      for (i = stretch.head + lane * N; i < stop; i += lanes * N) {
        several(i, F::template evaluate<0, 0>(Wide<N>{{}, words_, fault_, *this, i}));
      }
      i = stop + lane;
      stop = length_;
    }
  }

 private:
  template <class T>
  __device__ __forceinline__ static T load(int address) {
    return *reinterpret_cast<const T*>(shared_memory() + address);
  }

  template <int S>
  __device__ __forceinline__ std::int64_t position(int index) const {
    return at_[S] < 0 ? held_[S] + index * position_step_[S] : load<std::int64_t>(at_[S] + index * pitch_[S]);
  }

  struct Narrow : ScalarLanes {
    const Word* words;
    IndexFault* fault;
    const RowCursor& cursor;
    int index;

    template <class Stored, int S>
    __device__ __forceinline__ Compute<Stored> read() const {
      return load<Stored>(cursor.at_[S] + index * cursor.pitch_[S]);
    }

    template <int S>
    __device__ __forceinline__ std::int64_t position() const {
      return cursor.template position<S>(index);
    }
  };

  template <int N>
  struct Wide : ThreadLanes<N> {
    const Word* words;
    IndexFault* fault;
    const RowCursor& cursor;
    int index;

    template <class Stored, int S>
    __device__ __forceinline__ Several<Compute<Stored>, N> read() const {
      if constexpr (!is_streamed<S>) {
        const auto bits = static_cast<SignedOf<sizeof(Stored)>>(cursor.held_[S]);
        return ThreadLanes<N>::template splat<Compute<Stored>>(math::bit_cast<Stored>(bits));
      } else {
        if (may_splat && cursor.pitch_[S] == 0)
          return ThreadLanes<N>::template splat<Compute<Stored>>(load<Stored>(cursor.at_[S]));
        return load<InWords<Stored, N>>(cursor.at_[S] + index * size<S>).unpack();
      }
    }

    template <int S>
    __device__ __forceinline__ Several<std::int64_t, N> position() const {
      Several<std::int64_t, N> result;
      result.lane[0] = cursor.held_[S] + index * cursor.position_step_[S];
#pragma unroll
      for (int i = 1; i < N; ++i) result.lane[i] = result.lane[i - 1] + cursor.position_step_[S];
      return result;
    }
  };

  template <int N, int... S>
  __device__ __forceinline__ AlignedStretch<N> aligned_stretch(int out_address, int out_size,
                                                               std::integer_sequence<int, S...> /*slots*/) const {
    AlignedStretch<N> stretch;
    if (!step_.wide) return stretch;
    ((is_streamed<S> && pitch_[S] != 0 ? stretch.propose(at_[S], log_size<S>) : void()), ...);
    if (out_size != 0) stretch.propose(out_address, __ffs(out_size) - 1);
    stretch.length = (length_ - stretch.head) & -N;
    ((is_streamed<S> && pitch_[S] != 0 ? stretch.confirm(at_[S], log_size<S>) : void()), ...);
    if (out_size != 0) stretch.confirm(out_address, __ffs(out_size) - 1);
    return stretch;
  }

  /// Read once, so that the compiler can lift what depends only on them out of the loop.
  template <int... S>
  __device__ __forceinline__ void hold_uniform_slots(std::integer_sequence<int, S...> /*slots*/) {
    (((uniform >> S & 1) != 0 ? void(held_[S] = load<SignedOf<size<S>>>(at_[S])) : void()), ...);
  }

  const GpuStep& step_;
  const Word* words_;
  IndexFault* fault_;
  int length_;
  int at_[count + 1];  // negative for a position that is computed
  int pitch_[count + 1];
  std::int64_t held_[count + 1];  // the first position, or the bits of a uniform slot
  std::int64_t position_step_[count + 1];
};

}  // namespace tensorkit::detail
