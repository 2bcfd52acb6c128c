#pragma once

// Evaluates a formula along the runs of a tile in shared memory: several elements at a time as far as they go, and the
// rest singly.

#include <bit>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <type_traits>
#include <utility>

#include <tensorkit/backend/cuda/kernels/several.cuh>
#include <tensorkit/backend/cuda/kernels/tile_io.cuh>
#include <tensorkit/backend/cuda/plan/program.hpp>
#include <tensorkit/core/element.hpp>
#include <tensorkit/ir/formula.hpp>
#include <tensorkit/ir/scalar_lanes.hpp>

namespace tensorkit::detail::cuda {

/// What a step works with at one seat.
struct StepScope {
  const Command& step;
  const Seat& seat;
  /// They stay among the parameters, where the compiler knows that nothing changes them.
  const Param* params;
  /// The seat's first result, on chip or in global memory.
  std::byte* out;
  int length;  // of a run

  const __device__ __forceinline__ CommandSlot& slot(int s) const {
    return reinterpret_cast<const CommandSlot*>(&step + 1)[s];
  }
};

template <class Stored, int N>
__device__ __forceinline__ Several<Compute<Stored>, N> gathered(int at, int pitch) {
  Several<Compute<Stored>, N> values;
#pragma unroll
  for (int i = 0; i < N; ++i, at += pitch) values.lane[i] = shared_at<Stored>(at);
  return values;
}

/// Where each slot of formula F is on one run. Elements are taken N at a time.
template <class F, int N>
class RowCursor {
  static constexpr int count = F::outline.slots;
  static constexpr std::uint32_t positions = F::outline.positions;
  static constexpr std::uint32_t uniform = F::outline.uniform;
  static constexpr std::uint64_t log_sizes = F::outline.log_sizes;
  /// With more slots, registers are too scarce to hold each one's stride along the sweep.
  static constexpr bool holds_sweep = count <= 3;

  /// A few slots are read together, which takes one branch for all and hides their latency.
  static constexpr std::uint32_t streamed = ((1ULL << count) - 1) & ~(positions | uniform);
  static constexpr bool reads_ahead = std::popcount(streamed) > 1 && std::popcount(streamed) <= 6;
  static constexpr bool has_two_loops = has_two_loops_for(F::outline, N);

  __device__ __forceinline__ static constexpr int log_size(int s) { return log_sizes >> (2 * s) & 3; }
  __device__ __forceinline__ static constexpr bool is_streamed(int s) { return (streamed >> s & 1) != 0; }
  __device__ __forceinline__ static constexpr int misalignment(int address, int log_bytes) {
    return address & ((N << log_bytes < chunk_bytes ? N << log_bytes : chunk_bytes) - 1);
  }

 public:
  __device__ __forceinline__ explicit RowCursor(const StepScope& scope)
      : scope_(scope), lanes_(scope.step.walk.lane.count), gap_(scope.step.gap), spacing_(scope.step.spacing) {
#pragma unroll
    for (int s = 0; s < count; ++s) {
      const CommandSlot slot = scope.slot(s);
      const TileOperand& operand = current_program().operand(slot.operand);
      if ((positions >> s & 1) != 0) {
        held_[s] = scope.seat.anywhere(operand);
        position_step_[s] = operand.step[scope.step.head.run & (side_count - 1)];
      } else {
        at_[s] = scope.seat.shared(operand);
        pitch_[s] = slot.run_pitch;
        sweep_pitch_[s] = slot.sweep_pitch;
      }
    }
  }

  /// Moves to the next stop of the sweep.
  __device__ __forceinline__ void advance() {
#pragma unroll
    for (int s = 0; s < count; ++s) {
      if ((positions >> s & 1) != 0) {
        const EncodedWalk& walk = scope_.step.walk;
        held_[s] +=
            current_program().operand(scope_.slot(s).operand).step[walk.sweep & (side_count - 1)] * walk.sweep_stride;
      } else {
        at_[s] += holds_sweep ? sweep_pitch_[s] : scope_.slot(s).sweep_pitch;
      }
    }
  }

  /// Calls `one(index, value)` and `several(index, gap, values, is_wide)` for this lane's share of the run, in order of
  /// index. At a wide pace, `several` may write whole chunks of the memory at `out`, whose elements have 2^`log_out`
  /// bytes.
  template <class One, class Many>
  __device__ __forceinline__ void run(int length, int out, int log_out, const One& one,
                                      [[maybe_unused]] const Many& several) {
    const int lane = scope_.seat.lane;
    const int lanes = lanes_;
    int stop = N == 1 || gap_ == 0 ? length : 0;
    if (N > 1 && is_wide()) stop = ::min(head(out, log_out), length);
#pragma unroll 1
    for (int i = lane;; stop = length) {
#pragma unroll 1
      for (; i < stop; i += lanes) one(i, F::template evaluate<0, 0>(Narrow{{}, scope_.params, fault(), *this, i}));
      if constexpr (N == 1) {
        return;
      } else {
        if (stop == length) return;
        const std::uint32_t packed = prepare_batches(stop);
        const int limit = length - (N - 1) * gap_;
        const auto batches = [&](std::uint32_t known_packed, bool writes_chunks) {
#pragma unroll 1
          for (i = stop + lane * spacing_; i < limit; i += lanes * N) {
            Batch batch{{}, scope_.params, fault(), *this, i, gap_, known_packed};
            if constexpr (reads_ahead) batch.read_ahead(std::make_integer_sequence<int, count>{});
            several(i, gap_, F::template evaluate<0, 0>(batch), writes_chunks);
          }
        };
        if constexpr (has_two_loops) {
          packed == (streamed | uniform) ? batches(streamed | uniform, true) : batches(0, is_wide());
        } else {
          batches(packed, is_wide());
        }
        i = is_wide() ? length - ((length - stop) & (N - 1)) + lane : i;
        if (i >= length) return;
      }
    }
  }

  /// Element `index` of the runs at this stop and the next few. Beyond the first `stops`, this one is repeated.
  template <int Count>
  __device__ __forceinline__ auto abreast(int index, int stops) const {
    return F::template evaluate<0, 0>(Abreast<Count>{{}, scope_.params, fault(), *this, index, stops});
  }

  __device__ __forceinline__ bool is_wide() const { return spacing_ > 1; }

 private:
  __device__ __forceinline__ static Fault* fault() { return current_program().fault; }

  /// The elements before the first that is aligned in the result and, as far as that allows, in the slots.
  __device__ __forceinline__ int head(int out, int log_out) const {
    const int least = log_out < 0 ? 0 : misalignment(-out, log_out) >> log_out;
    int most = least;
#pragma unroll
    for (int s = 0; s < count; ++s) {
      if (is_streamed(s) && pitch_[s] == 1 << log_size(s)) {
        most = ::max(most, misalignment(-at_[s], log_size(s)) >> log_size(s));
      }
    }
    return log_out < 0 || misalignment(out + (most << log_out), log_out) == 0 ? most : least;
  }

  /// Returns the slots that can be read in chunks. Uniform ones are read now, so that the compiler can lift what
  /// depends only on them out of the loop.
  __device__ __forceinline__ std::uint32_t prepare_batches(int first) {
    std::uint32_t packed = 0;
#pragma unroll
    for (int s = 0; s < count; ++s) {
      if (is_streamed(s)) {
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

  struct Narrow : ScalarLanes {
    const Param* params;
    Fault* fault;
    const RowCursor& cursor;
    int index;

    template <class Stored, int S>
    __device__ __forceinline__ Compute<Stored> read() const {
      return shared_at<Stored>(cursor.at_[S] + index * cursor.pitch_[S]);
    }

    template <int S>
    __device__ __forceinline__ std::int64_t position() const {
      return cursor.held_[S] + index * cursor.position_step_[S];
    }
  };

  struct Batch : ThreadLanes<N> {
    const Param* params;
    Fault* fault;
    const RowCursor& cursor;
    int index;
    int gap;
    std::uint32_t packed;
    std::uint32_t ahead[count + 1][2 * N] = {};

    template <int... S>
    __device__ __forceinline__ void read_ahead(std::integer_sequence<int, S...> /*slots*/) {
      __builtin_expect(packed == streamed, true) ? (read_words<S>(true), ...)
                                                 : (read_words<S>((packed >> S & 1) != 0), ...);
    }

    template <int S>
    __device__ __forceinline__ void read_words([[maybe_unused]] bool is_packed) {
      if constexpr (is_streamed(S)) {
        using Bits = std::make_unsigned_t<SignedOf<1 << log_size(S)>>;
        using Words = InWords<Bits, N>;
        const int at = cursor.at_[S] + index * (is_packed ? 1 << log_size(S) : cursor.pitch_[S]);
        const Words read =
            is_packed ? Words::load(shared_address(at)) : Words::pack(gathered<Bits, N>(at, gap * cursor.pitch_[S]));
        std::memcpy(ahead[S], &read, sizeof(read));
      }
    }

    template <class Stored, int S>
    __device__ __forceinline__ Several<Compute<Stored>, N> read() const {
      if constexpr (!is_streamed(S)) {
        if (has_two_loops && (packed >> S & 1) == 0 && cursor.pitch_[S] != 0) {
          return gathered<Stored, N>(cursor.at_[S] + index * cursor.pitch_[S], gap * cursor.pitch_[S]);
        }
        const auto bits = static_cast<SignedOf<sizeof(Stored)>>(cursor.held_[S]);
        return ThreadLanes<N>::template splat<Compute<Stored>>(math::bit_cast<Stored>(bits));
      } else if constexpr (reads_ahead) {
        InWords<Stored, N> read;
        std::memcpy(&read, ahead[S], sizeof(read));
        return read.unpack();
      } else {
        if ((packed >> S & 1) != 0)
          return InWords<Stored, N>::load(shared_address(cursor.at_[S] + (index << log_size(S)))).unpack();
        return gathered<Stored, N>(cursor.at_[S] + index * cursor.pitch_[S], gap * cursor.pitch_[S]);
      }
    }

    template <int S>
    __device__ __forceinline__ Several<std::int64_t, N> position() const {
      Several<std::int64_t, N> result;
      const std::int64_t step = cursor.position_step_[S];
      auto low = static_cast<std::uint32_t>(cursor.held_[S]) + index * static_cast<std::uint32_t>(step);
      // By halves, since a formula often needs only the low one.
#pragma unroll
      for (int i = 0; i < N; ++i, low += gap * static_cast<std::uint32_t>(step)) {
        result.lane[i] = (cursor.held_[S] + static_cast<std::uint32_t>(index + i * gap) * step) >> 32 << 32 | low;
      }
      return result;
    }
  };

  template <int Count>
  struct Abreast : ThreadLanes<Count> {
    const Param* params;
    Fault* fault;
    const RowCursor& cursor;
    int index;
    int stops;

    template <class Stored, int S>
    __device__ __forceinline__ Several<Compute<Stored>, Count> read() const {
      Several<Compute<Stored>, Count> values;
#pragma unroll
      for (int k = 0; k < Count; ++k) {
        values.lane[k] =
            shared_at<Stored>(cursor.at_[S] + (k < stops ? k : 0) * cursor.sweep_pitch_[S] + index * cursor.pitch_[S]);
      }
      return values;
    }
  };

  const StepScope& scope_;
  int lanes_;
  int gap_;
  int spacing_;
  int at_[count + 1];
  int pitch_[count + 1];
  int sweep_pitch_[count + 1];
  std::int64_t held_[count + 1];  // the run's first position, or the bits of a uniform slot
  std::int64_t position_step_[count + 1];
};

}  // namespace tensorkit::detail::cuda
