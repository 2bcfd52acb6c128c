#pragma once

// The inner loop of a map or reduction, which evaluates a formula along one row of a tile in shared memory.
//
// A team of threads shares the row. As much of it as possible is taken in fragments of N elements, and the rest one
// element at a time. For a team of 2 with N = 4, these are the threads that take a row of 12 whose second element is
// aligned:
//
//   vectorized  0 0000 1111 010   a scalar head up to the alignment, fragments of neighbours, and a scalar tail
//   striped     01010101 0101     fragments of elements that are a team apart, and a scalar tail
//   scalar      010101010101
//
// Each slot is read with vector loads if it is contiguous and aligned in this row, and is gathered otherwise. That test
// is made at run time, so one compiled loop serves all strides.

#include <bit>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <type_traits>
#include <utility>

#include <tensorkit/backend/cuda/kernels/coordinates.cuh>
#include <tensorkit/backend/cuda/kernels/fragment.cuh>
#include <tensorkit/backend/cuda/kernels/shared_memory.cuh>
#include <tensorkit/backend/cuda/plan/program.hpp>
#include <tensorkit/core/element.hpp>
#include <tensorkit/ir/formula.hpp>
#include <tensorkit/ir/scalar_lanes.hpp>

namespace tensorkit::detail::cuda {

/// All that one logical thread needs to run a command.
struct CommandScope {
  const Command& command;
  const ThreadCoord& coord;
  /// The formula's scalars. They stay in the kernel's parameters, where the compiler knows that nothing changes them.
  const Param* params;
  /// The address of the thread's first result, in shared or global memory.
  std::byte* out;
  /// The length of a row in the current tile.
  int length;

  const __device__ __forceinline__ CommandSlot& slot(int s) const {
    return reinterpret_cast<const CommandSlot*>(&command + 1)[s];
  }
};

/// Reads N elements that are `pitch` bytes apart in shared memory.
template <class Stored, int N>
__device__ __forceinline__ Fragment<Compute<Stored>, N> gather(int at, int pitch) {
  Fragment<Compute<Stored>, N> values;
#pragma unroll
  for (int i = 0; i < N; ++i, at += pitch) values.element[i] = shared_at<Stored>(at);
  return values;
}

/// Keeps the position of each slot of formula F on the current row, and evaluates F along that row.
template <class F, int N>
class InnerLoop {
  static constexpr int count = F::outline.slots;
  static constexpr std::uint32_t positions = F::outline.positions;
  static constexpr std::uint32_t uniform = F::outline.uniform;
  static constexpr std::uint64_t log_sizes = F::outline.log_sizes;
  /// With more slots than this, registers are too scarce to hold each slot's outer pitch, so it is read again.
  static constexpr bool holds_outer_pitch = count <= 3;

  /// The slots that are read for each element. The others are computed positions, or are uniform along a row.
  static constexpr std::uint32_t varying = ((1ULL << count) - 1) & ~(positions | uniform);
  /// A few varying slots are all read before the formula starts, which takes one branch for all and overlaps their
  /// latency.
  static constexpr bool reads_ahead = std::popcount(varying) > 1 && std::popcount(varying) <= 6;
  static constexpr bool has_two_loops = has_two_loops_for(F::outline, N);

  __device__ __forceinline__ static constexpr int log_size(int s) { return log_sizes >> (2 * s) & 3; }
  __device__ __forceinline__ static constexpr bool is_varying(int s) { return (varying >> s & 1) != 0; }
  __device__ __forceinline__ static constexpr int misalignment(int address, int log_bytes) {
    return address & ((N << log_bytes < chunk_bytes ? N << log_bytes : chunk_bytes) - 1);
  }

 public:
  __device__ __forceinline__ explicit InnerLoop(const CommandScope& scope)
      : scope_(scope),
        team_size_(scope.command.layout.team.count),
        gap_(scope.command.gap),
        spacing_(scope.command.spacing) {
#pragma unroll
    for (int s = 0; s < count; ++s) {
      const CommandSlot slot = scope.slot(s);
      const TileOperand& operand = current_program().operand(slot.operand);
      if ((positions >> s & 1) != 0) {
        held_[s] = scope.coord.address(operand);
        position_stride_[s] = operand.stride[scope.command.head.inner & (tile_rank - 1)];
      } else {
        at_[s] = scope.coord.shared_offset(operand);
        pitch_[s] = slot.inner_pitch;
        outer_pitch_[s] = slot.outer_pitch;
      }
    }
  }

  /// Moves to the row of the outer loop's next iteration.
  __device__ __forceinline__ void advance() {
#pragma unroll
    for (int s = 0; s < count; ++s) {
      if ((positions >> s & 1) != 0) {
        const ThreadLayout& layout = scope_.command.layout;
        held_[s] += current_program().operand(scope_.slot(s).operand).stride[layout.outer & (tile_rank - 1)] *
                    layout.outer_increment;
      } else {
        at_[s] += holds_outer_pitch ? outer_pitch_[s] : scope_.slot(s).outer_pitch;
      }
    }
  }

  /// Evaluates this thread's share of the row in order of index, and passes the values to `on_scalar(index, value)` and
  /// `on_fragment(index, gap, values, is_vectorized)`. Vectorized fragments are aligned for a store to the row at
  /// `out`, whose elements have 2^`log_out` bytes. A negative `log_out` means that nothing is stored.
  template <class OnScalar, class OnFragment>
  __device__ __forceinline__ void for_each(int length, int out, int log_out, const OnScalar& on_scalar,
                                           [[maybe_unused]] const OnFragment& on_fragment) {
    const int team_rank = scope_.coord.team_rank;
    const int team_size = team_size_;
    int stop = N == 1 || gap_ == 0 ? length : 0;
    if (N > 1 && is_vectorized()) stop = ::min(head_length(out, log_out), length);
    // The first turn runs the head and the body, and the second runs the tail. Calling `scalar_loop` twice would
    // instead inline a second copy of the formula.
#pragma unroll 1
    for (int i = team_rank;; stop = length) {
      scalar_loop(i, stop, team_size, on_scalar);
      if constexpr (N == 1) {
        return;
      } else {
        if (stop == length) return;
        const std::uint32_t packed = prepare_fragments(stop);
        const int limit = length - (N - 1) * gap_;
        if constexpr (has_two_loops) {
          packed == (varying | uniform)
              ? fragment_loop(i, stop, limit, team_rank, team_size, varying | uniform, true, on_fragment)
              : fragment_loop(i, stop, limit, team_rank, team_size, 0, is_vectorized(), on_fragment);
        } else {
          fragment_loop(i, stop, limit, team_rank, team_size, packed, is_vectorized(), on_fragment);
        }
        i = is_vectorized() ? length - ((length - stop) & (N - 1)) + team_rank : i;
        if (i >= length) return;
      }
    }
  }

  /// Evaluates element `index` of this row and the next Count - 1. Only the first `iterations` of those rows exist, and
  /// this row is read in place of the others.
  template <int Count>
  __device__ __forceinline__ auto jammed(int index, int iterations) const {
    return F::template evaluate<0, 0>(JammedContext<Count>{{}, scope_.params, fault(), *this, index, iterations});
  }

  __device__ __forceinline__ bool is_vectorized() const { return spacing_ > 1; }

 private:
  __device__ __forceinline__ static Fault* fault() { return current_program().fault; }

  /// Runs the head or the tail: this thread's elements from `i` up to `stop`, one at a time.
  template <class OnScalar>
  __device__ __forceinline__ void scalar_loop(int& i, int stop, int team_size, const OnScalar& on_scalar) const {
#pragma unroll 1
    for (; i < stop; i += team_size) {
      on_scalar(i, F::template evaluate<0, 0>(ScalarContext{{}, scope_.params, fault(), *this, i}));
    }
  }

  /// Runs the body, which starts at `begin`: this thread's fragments whose first index is below `limit`. It leaves `i`
  /// at the first fragment that does not fit. `packed` is the result of `prepare_fragments`.
  template <class OnFragment>
  __device__ __forceinline__ void fragment_loop(int& i, int begin, int limit, int team_rank, int team_size,
                                                std::uint32_t packed, bool writes_chunks,
                                                const OnFragment& on_fragment) const {
#pragma unroll 1
    for (i = begin + team_rank * spacing_; i < limit; i += team_size * N) {
      FragmentContext fragment{{}, scope_.params, fault(), *this, i, gap_, packed};
      if constexpr (reads_ahead) fragment.read_ahead(std::make_integer_sequence<int, count>{});
      on_fragment(i, gap_, F::template evaluate<0, 0>(fragment), writes_chunks);
    }
  }

  /// Returns the number of elements to peel so that the output is aligned, and the slots too as far as that allows.
  __device__ __forceinline__ int head_length(int out, int log_out) const {
    const int least = log_out < 0 ? 0 : misalignment(-out, log_out) >> log_out;
    int most = least;
#pragma unroll
    for (int s = 0; s < count; ++s) {
      if (is_varying(s) && pitch_[s] == 1 << log_size(s)) {
        most = ::max(most, misalignment(-at_[s], log_size(s)) >> log_size(s));
      }
    }
    return log_out < 0 || misalignment(out + (most << log_out), log_out) == 0 ? most : least;
  }

  /// Returns the set of slots that need no gather from index `first` on. It also reads the uniform slots, so that the
  /// compiler can hoist whatever depends only on them out of the loop.
  __device__ __forceinline__ std::uint32_t prepare_fragments(int first) {
    std::uint32_t packed = 0;
#pragma unroll
    for (int s = 0; s < count; ++s) {
      if (is_varying(s)) {
        const int flaws = (spacing_ ^ N) | (pitch_[s] ^ 1 << log_size(s)) |
                          misalignment(at_[s] + (first << log_size(s)), log_size(s));
        packed |= flaws == 0 ? 1U << s : 0;
      } else if ((uniform >> s & 1) != 0) {
        packed |= has_two_loops && pitch_[s] == 0 ? 1U << s : 0;
        held_[s] = log_size(s) == 3   ? shared_at<std::int64_t>(at_[s])
                   : log_size(s) == 2 ? shared_at<std::int32_t>(at_[s])
                   : log_size(s) == 1 ? shared_at<std::int16_t>(at_[s])
                                      : shared_at<std::int8_t>(at_[s]);
      }
    }
    return packed;
  }

  /// The context through which the formula reads one element.
  struct ScalarContext : ScalarLanes {
    const Param* params;
    Fault* fault;
    const InnerLoop& loop;
    int index;

    template <class Stored, int S>
    __device__ __forceinline__ Compute<Stored> read() const {
      return shared_at<Stored>(loop.at_[S] + index * loop.pitch_[S]);
    }

    template <int S>
    __device__ __forceinline__ std::int64_t position() const {
      return loop.held_[S] + index * loop.position_stride_[S];
    }
  };

  /// The context through which the formula reads the elements `index`, `index + gap` and so on.
  struct FragmentContext : FragmentValues<N> {
    const Param* params;
    Fault* fault;
    const InnerLoop& loop;
    int index;
    int gap;
    std::uint32_t packed;
    std::uint32_t ahead[count + 1][2 * N] = {};

    template <int... S>
    __device__ __forceinline__ void read_ahead(std::integer_sequence<int, S...> /*slots*/) {
      __builtin_expect(packed == varying, true) ? (read_words<S>(true), ...)
                                                : (read_words<S>((packed >> S & 1) != 0), ...);
    }

    template <int S>
    __device__ __forceinline__ void read_words([[maybe_unused]] bool is_packed) {
      if constexpr (is_varying(S)) {
        using Bits = std::make_unsigned_t<SignedOf<1 << log_size(S)>>;
        using Words = Packed<Bits, N>;
        const int at = loop.at_[S] + index * (is_packed ? 1 << log_size(S) : loop.pitch_[S]);
        const Words read =
            is_packed ? Words::load(shared_address(at)) : Words::pack(gather<Bits, N>(at, gap * loop.pitch_[S]));
        std::memcpy(ahead[S], &read, sizeof(read));
      }
    }

    template <class Stored, int S>
    __device__ __forceinline__ Fragment<Compute<Stored>, N> read() const {
      if constexpr (!is_varying(S)) {
        if (has_two_loops && (packed >> S & 1) == 0 && loop.pitch_[S] != 0) {
          return gather<Stored, N>(loop.at_[S] + index * loop.pitch_[S], gap * loop.pitch_[S]);
        }
        const auto bits = static_cast<SignedOf<sizeof(Stored)>>(loop.held_[S]);
        return FragmentValues<N>::template splat<Compute<Stored>>(math::bit_cast<Stored>(bits));
      } else if constexpr (reads_ahead) {
        Packed<Stored, N> read;
        std::memcpy(&read, ahead[S], sizeof(read));
        return read.unpack();
      } else {
        if ((packed >> S & 1) != 0)
          return Packed<Stored, N>::load(shared_address(loop.at_[S] + (index << log_size(S)))).unpack();
        return gather<Stored, N>(loop.at_[S] + index * loop.pitch_[S], gap * loop.pitch_[S]);
      }
    }

    template <int S>
    __device__ __forceinline__ Fragment<std::int64_t, N> position() const {
      Fragment<std::int64_t, N> result;
      const std::int64_t stride = loop.position_stride_[S];
      auto low = static_cast<std::uint32_t>(loop.held_[S]) + index * static_cast<std::uint32_t>(stride);
      // The low half is computed separately, so that a formula that needs only 32 bits does no 64-bit arithmetic.
#pragma unroll
      for (int i = 0; i < N; ++i, low += gap * static_cast<std::uint32_t>(stride)) {
        result.element[i] = (loop.held_[S] + static_cast<std::uint32_t>(index + i * gap) * stride) >> 32 << 32 | low;
      }
      return result;
    }
  };

  /// The context through which the formula reads the same element of Count rows.
  template <int Count>
  struct JammedContext : FragmentValues<Count> {
    const Param* params;
    Fault* fault;
    const InnerLoop& loop;
    int index;
    int iterations;

    template <class Stored, int S>
    __device__ __forceinline__ Fragment<Compute<Stored>, Count> read() const {
      Fragment<Compute<Stored>, Count> values;
#pragma unroll
      for (int k = 0; k < Count; ++k) {
        values.element[k] =
            shared_at<Stored>(loop.at_[S] + (k < iterations ? k : 0) * loop.outer_pitch_[S] + index * loop.pitch_[S]);
      }
      return values;
    }
  };

  const CommandScope& scope_;
  int team_size_;
  int gap_;
  int spacing_;
  /// For each slot, the offset of the current row in shared memory.
  int at_[count + 1];
  int pitch_[count + 1];
  int outer_pitch_[count + 1];
  /// For a position slot, its value at the start of the row. For a uniform slot, the bits of its value.
  std::int64_t held_[count + 1];
  std::int64_t position_stride_[count + 1];
};

}  // namespace tensorkit::detail::cuda
