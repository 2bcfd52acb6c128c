#pragma once

// How a formula of the direct kernel gets its slots. It loads a fragment of each into registers before it computes
// anything, so that all the loads are under way together.
//
// A slot under `cat`, `pad`, `roll` or a lookup follows its indices for the first and the last lane. If both lie in the
// same piece, and that is contiguous and aligned, the fragment is one vector. Otherwise each lane follows them.

#include <bit>
#include <cstddef>
#include <cstdint>
#include <type_traits>
#include <utility>

#include <tensorkit/backend/cuda/kernels/fragment.cuh>
#include <tensorkit/backend/cuda/kernels/global_memory.cuh>
#include <tensorkit/backend/cuda/kernels/row_lanes.cuh>
#include <tensorkit/backend/cuda/kernels/row_thread.cuh>
#include <tensorkit/backend/cuda/plan/direct_program.hpp>
#include <tensorkit/ir/stage.hpp>

namespace tensorkit::detail::cuda {

/// A thread's part of a row.
struct DirectThread {
  /// The coordinates of the row.
  int at[direct_outer_rank];
  /// Its fragments are those from `first` up to `end`, a team's size apart.
  int first;
  int end;
  /// The addresses of the block's shared memory, and of the thread's own values there.
  int origin;
  int values;
  /// The index of its part among those of all rows.
  unsigned part;
  /// Whether the row exists, and whether this thread writes the row's results.
  bool has_row;
  bool leads;
};

/// The address or position of a thread's fragment. `unit` is the size of an element, or 1 for a position.
__device__ __forceinline__ std::int64_t locate(const DirectOperand& operand, const DirectThread& thread, int line,
                                               int fragment, std::int64_t unit, int on_chip = 0) {
  int offset = line * operand.line_stride + fragment * operand.step;
#pragma unroll
  for (int d = 0; d < direct_outer_rank; ++d) offset += thread.at[d] * operand.strides[d];
  return operand.origin + offset * unit + static_cast<unsigned>(on_chip);
}

/// The facts about a stage that device code needs, as plain constants.
template <class Stage>
struct DirectStage {
  using F = typename Stage::Formula;
  static constexpr StageInfo info = describe_stage<Stage>();
  static constexpr int slots = F::outline.slots;
  static constexpr std::uint32_t positions = F::outline.positions;
  static constexpr std::uint32_t uniform = F::outline.uniform;
  static constexpr std::uint32_t fetched = info.structure.simply_indexed;
  static constexpr bool is_of_statistics = is_of_rows(F::outline);
  static constexpr int nodes = shift_count(info);
  static constexpr int shifts_at = direct_shifts_at(info);
  static constexpr int params_at = direct_params_at(info);
  static constexpr int bytes = direct_record_bytes(info);

  template <int S>
  static constexpr int size = [] {
    return (fetched >> S & 1) != 0 ? info.structure.reindexings->sizes[S] : 1 << (F::outline.log_sizes >> 2 * S & 3);
  }();

  template <int S>
  static constexpr int unit = ((positions & ~fetched) >> S & 1) != 0 ? 1 : size<S>;

  template <int Number>
  struct Node {
    static constexpr Reindexing node = reindexings_of<F>.of[Number];
    static constexpr int first_slot = node.first_slot;
    static constexpr int index_slot = node.index_slot;
    static constexpr int param = node.param;
    static constexpr bool looks_up = node.index == Reindexing::Index::slot;
    static constexpr bool is_padded = node.index == Reindexing::Index::padded_position;
  };
};

/// The context through which a formula reads a fragment of M lanes. It also moves from fragment to fragment.
template <class Stage, int M>
class DirectContext : public FragmentValues<M> {
  using Facts = DirectStage<Stage>;
  using Mode = DirectOperand::Mode;
  using Slots = std::make_integer_sequence<int, Facts::slots>;

 public:
  static constexpr std::uint32_t preloaded = Facts::fetched;

  const Param* params;
  Fault* fault;

  /// Goes to the thread's first fragment of a line. It has `count` in earlier lines, and `more` others in this one.
  __device__ __forceinline__ DirectContext(const std::byte* record, Fault* reported, const DirectThread& thread,
                                           int line, int count, int more)
      : params(reinterpret_cast<const Param*>(record + Facts::params_at)),
        fault(reported),
        slots_(reinterpret_cast<const DirectOperand*>(record + sizeof(DirectStep))),
        shifts_(reinterpret_cast<const DirectShift*>(record + Facts::shifts_at)) {
    start_all(thread, line, count, more, Slots{});
  }

  /// Loads the current fragment of each slot.
  __device__ __forceinline__ void load() { load_all(Slots{}); }

  __device__ __forceinline__ void advance() {
#pragma unroll
    for (int s = 0; s < Facts::slots; ++s) at_[s] += pitches_[s];
  }

  template <class Stored, int S>
  __device__ __forceinline__ Fragment<Compute<Stored>, M> read() const {
    constexpr int lanes = is_scalar<S> ? lanes_in_word<Stored> : M;
    Packed<Stored, lanes> packed;
#pragma unroll
    for (int w = 0; w < static_cast<int>(sizeof(packed) / 4); ++w) packed.words[w] = words_[S][w];
    if constexpr (is_scalar<S>) {
      return FragmentValues<M>::splat(packed.unpack().element[0]);
    } else {
      return packed.unpack();
    }
  }

  template <int S>
  __device__ __forceinline__ Fragment<std::int64_t, M> position() const {
    Fragment<std::int64_t, M> result;
#pragma unroll
    for (int i = 0; i < M; ++i) result.element[i] = add_product(at_[S], i, slots_[S].lane_stride);
    return result;
  }

 private:
  template <int S>
  static constexpr bool is_loaded = (Facts::positions >> S & 1) == 0;
  /// Such a slot is read once for each line.
  template <int S>
  static constexpr bool is_uniform = M > 1 && (Facts::uniform >> S & 1) != 0;
  template <int S>
  static constexpr bool is_scalar = M == 1 || is_uniform<S>;
  template <int S>
  static constexpr int bytes = Facts::template size<S> * (is_scalar<S> ? 1 : M);
  template <int S>
  static constexpr int log_size = std::countr_zero(unsigned{Facts::template size<S>});
  template <int S>
  using Bits = std::make_unsigned_t<SignedOf<Facts::template size<S>>>;

  template <int... S>
  __device__ __forceinline__ void start_all([[maybe_unused]] const DirectThread& thread, [[maybe_unused]] int line,
                                            [[maybe_unused]] int count, [[maybe_unused]] int more,
                                            std::integer_sequence<int, S...> /*slots*/) {
    (start<S>(thread, line, count, more), ...);
  }

  template <int S>
  __device__ __forceinline__ void start(const DirectThread& thread, int line, int count, int more) {
    const DirectOperand& slot = slots_[S];
    const int on_chip = slot.mode == Mode::on_chip ? thread.values + (is_uniform<S> ? 0 : count * slot.pitch) : 0;
    at_[S] = locate(slot, thread, line, thread.first, Facts::template unit<S>, is_loaded<S> ? on_chip : 0);
    pitches_[S] = slot.pitch;
    is_on_chip_[S] = slot.mode == Mode::on_chip;
    if constexpr (is_uniform<S>) {
      read_slot<S>();
    } else if constexpr (is_loaded<S>) {
      if (slot.mode < Mode::unread) return;
      if (M == 1 || slot.mode == Mode::unread) return prefetch(at_[S], slot.pitch, more);
      write_uniform<Bits<S>, M>(thread.values + slot.pitch, load_element<Bits<S>>(at_[S]));
      at_[S] = thread.values + slot.pitch;
      pitches_[S] = 0;
      is_on_chip_[S] = true;
    }
  }

  /// Brings the `count` fragments after the first into L2, so that the thread waits for memory only once.
  __device__ __forceinline__ static void prefetch([[maybe_unused]] std::int64_t address, [[maybe_unused]] int pitch,
                                                  [[maybe_unused]] int count) {
#if defined(__CUDA_ARCH__)
#pragma unroll 1
    for (; count > 0; --count) asm volatile("prefetch.global.L2 [%0];" ::"l"(address += pitch));
#endif
  }

  template <int S>
  __device__ __forceinline__ void read_slot() {
#if !defined(__CUDA_ARCH__)
    if (slots_[S].mode == Mode::absent) return;  // A GPU's compiler drops the load of a slot that is not read.
#endif
    constexpr int whole_words = bytes<S> < 4 ? 4 : bytes<S>;
    is_on_chip_[S] ? read_words<whole_words>(words_[S], static_cast<int>(at_[S]))
                   : read_global_words<bytes<S>>(words_[S], at_[S]);
  }

  /// A lookup needs its index, so fetches come last.
  template <int... S>
  __device__ __forceinline__ void load_all(std::integer_sequence<int, S...> /*slots*/) {
    ((is_loaded<S> && !is_uniform<S> ? read_slot<S>() : void()), ...);
    (fetch_slot<S>(), ...);
  }

  /// Where the indices of the Reindex nodes lead for one lane, and for those up to `more` lanes further.
  struct Route {
    int indices[Facts::nodes + 1];
    int slopes[Facts::nodes + 1];
    bool is_inside = true;
    bool is_affine = true;
  };

  /// Adds to an offset in slot S, and to the distance between its lanes, what the nodes before `End` move them by.
  template <int S, int End>
  __device__ __forceinline__ void move(const Route& route, int& offset, int& lane_stride) const {
    if constexpr (End > 0) {
      using Node = typename Facts::template Node<End - 1>;
      move<S, End - 1>(route, offset, lane_stride);
      if constexpr (Node::first_slot <= S && S < Node::index_slot) {
        const auto stride = static_cast<int>(object_at<std::int64_t>(params + Node::param + 1 + S - Node::first_slot));
        offset += route.indices[End - 1] * stride;
        lane_stride += route.slopes[End - 1] * stride;
      }
    }
  }

  /// Follows the nodes around slot S from `Number` on.
  template <int S, int Number = 0>
  __device__ __forceinline__ void follow(Route& route, int i, int more) const {
    if constexpr (Number < Facts::nodes) {
      using Node = typename Facts::template Node<Number>;
      if constexpr (Node::first_slot <= S && S < Node::index_slot) {
        const auto extent = static_cast<int>(object_at<std::int64_t>(params + Node::param));
        int index = 0;
        int slope = 0;
        if constexpr (Node::looks_up) {
          const std::int64_t given = read<std::int64_t, Node::index_slot>().element[0];
          index = given >= 0 && given < extent ? static_cast<int>(given) : -1;
        } else {
          index = static_cast<int>(at_[Node::index_slot]) + i * slots_[Node::index_slot].lane_stride;
          slope = slots_[Node::index_slot].lane_stride;
          move<Node::index_slot, Number>(route, index, slope);
          const int last = index + more * slope;
          route.is_affine &= ((index ^ last) | ((index - extent) ^ (last - extent))) >= 0;
          if constexpr (Node::is_padded) {
            const DirectShift& shift = shifts_[Number];
            const int scale = index < 0 ? shift.slope[0] : index < extent ? 1 : shift.slope[1];
            index = scale * index + (index < 0 ? shift.offset[0] : index < extent ? 0 : shift.offset[1]);
            slope *= scale;
          }
        }
        const bool is_inside = static_cast<unsigned>(index) < static_cast<unsigned>(extent);
        route.is_inside &= is_inside;
        route.indices[Number] = is_inside ? index : 0;
        route.slopes[Number] = slope;
      }
      follow<S, Number + 1>(route, i, more);
    }
  }

  template <int S>
  __device__ __forceinline__ void fetch_slot() {
    if constexpr ((Facts::fetched >> S & 1) != 0) {
      constexpr int size = Facts::template size<S>;
      int slope = 0;
      const auto address_of = [&](Route& route, int i, int more) {
        follow<S>(route, i, more);
        int offset = i * (slots_[S].lane_stride >> log_size<S>);
        move<S, Facts::nodes>(route, offset, slope = slots_[S].lane_stride >> log_size<S>);
        return at_[S] + offset * std::int64_t{size};
      };
      Route route;
      const std::int64_t first = address_of(route, 0, M - 1);
      const bool is_vector = slope == 1 && (first & (piece_bytes<bytes<S>> - 1)) == 0;
      if (M == 1 || (route.is_affine && (is_vector || !route.is_inside))) {
#pragma unroll
        for (std::uint32_t& word : words_[S]) word = 0;
        if (route.is_inside) read_global_words<bytes<S>>(words_[S], first);
      } else if constexpr (M > 1) {
        Fragment<Bits<S>, M> values{};
#pragma unroll
        for (int i = 0; i < M; ++i) {
          Route own;
          const std::int64_t address = address_of(own, i, 0);
          if (own.is_inside) values.element[i] = load_element<Bits<S>>(address);
        }
        const auto packed = Packed<Bits<S>, M>::pack(values);
#pragma unroll
        for (int w = 0; w < bytes<S> / 4; ++w) words_[S][w] = packed.words[w];
      }
    }
  }

  const DirectOperand* slots_;
  const DirectShift* shifts_;
  std::int64_t at_[Facts::slots + 1];
  int pitches_[Facts::slots + 1];
  bool is_on_chip_[Facts::slots + 1];
  std::uint32_t words_[Facts::slots + 1][2 * M] = {};
};

}  // namespace tensorkit::detail::cuda
