#pragma once

// Runs a formula with indices or masks from `iota` at the speed of plain views.
//
// The general microkernel computes a 64-bit address and a bounds check for each lane, which also halves its lanes. But
// along most of a row, `cat`, `pad`, `roll` and a lookup of rows read plain views, and their masks do not change. So a
// row is cut into such segments (progression.hpp), and each goes to the microkernel of a plain formula. That has an
// ordinary slot in place of each indexed one, and of each mask. A row of `roll(x, 1, -1)` has two segments:
//
//   [0, 1)   x[n - 1]              too short for a pack, so the general microkernel takes it
//   [1, n)   x[0] ... x[n - 2]     a plain copy

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <type_traits>
#include <utility>

#include <tensorkit/backend/cpu/map_microkernel.hpp>
#include <tensorkit/backend/cpu/microkernel.hpp>
#include <tensorkit/backend/cpu/progression.hpp>
#include <tensorkit/backend/cpu/tuning.hpp>
#include <tensorkit/ir/formula.hpp>
#include <tensorkit/ir/reindex.hpp>

namespace tensorkit::detail::cpu {

/// The arrays of the plain formula over one segment, and its parameters.
struct Segment {
  std::int64_t length;
  std::int64_t starts[max_arrays];
  std::int64_t strides[max_arrays];
  Param* params;
};

/// The context of a formula at element `index` of a row, where its arrays start at `starts`.
struct SegmentContext : ProgressionLanes {
  const Param* params;
  Fault* fault;
  const std::int64_t* starts;
  const std::int64_t* strides;
  std::int64_t index;

  /// For a slot in memory, this is its address in bytes.
  template <int S>
  Indices position() const {
    return {starts[S] + index * strides[S], strides[S]};
  }

  template <class Stored, int S>
  Progression<Compute<Stored>> read() const {
    return {*reinterpret_cast<const Stored*>(position<S>().first), 0, strides[S] == 0 ? end : 1};
  }
};

/// Whether a formula has nothing but integers and bools, and so can be evaluated on progressions.
template <class Node>
inline constexpr bool is_index = false;

template <class T>
inline constexpr bool is_index<Position<T>> = true;

template <class T>
inline constexpr bool is_index<Constant<T>> = !Floating<T>;

template <class Stored, class T, bool Uniform>
inline constexpr bool is_index<Slot<Stored, T, Uniform>> = !Floating<T>;

template <class T, class Op, class... Nodes>
inline constexpr bool is_index<Apply<T, Op, Nodes...>> = !Floating<T> && (is_index<Nodes> && ...);

template <class Source, class Index>
inline constexpr bool is_index<Reindex<Source, Index>> = is_index<Source> && is_index<Index>;

/// `type` is the plain form of a node. `describe` fills in its slots from number To on, and its parameters from Next on,
/// given the node's own from S and W on. This primary template is for a node that stays as it is.
template <class Node>
struct PlainForm {
  using type = Node;

  template <int S, int W, int To, int Next, class Context>
  static void describe([[maybe_unused]] const Context& context, [[maybe_unused]] Segment& segment) {
    for (int w = 0; w < Node::outline.params; ++w) segment.params[Next + w] = context.params[W + w];
    [&]<int... K>(std::integer_sequence<int, K...> /*slots*/) {
      (describe_slot<S + K, To + K, slot_size(Node::outline, K)>(context, segment), ...);
    }(std::make_integer_sequence<int, Node::outline.slots>());
  }

 private:
  template <int S, int To, std::int64_t Size, class Context>
  static void describe_slot(const Context& context, Segment& segment) {
    alignas(8) static constexpr std::byte zero[8] = {};
    // Within a Reindex, addresses are in elements.
    constexpr std::int64_t unit = std::is_same_v<Context, SegmentContext> ? 1 : Size;
    const Progression<bool> active = context.active();
    const Indices address = context.template position<S>();
    segment.starts[To] = active.first ? address.first * unit : address_of(zero);
    segment.strides[To] = active.first ? address.step * unit : 0;
    segment.length = min(segment.length, active.first ? min(active.length, address.length) : active.length);
  }
};

template <class Source, class Index>
  requires is_index<Index>
struct PlainForm<Reindex<Source, Index>> {
  using Node = Reindex<Source, Index>;
  using type = typename PlainForm<Source>::type::Self;

  template <int S, int W, int To, int Next, class Context>
  static void describe(const Context& context, Segment& segment) {
    PlainForm<Source>::template describe<S, W + Node::source_param, To, Next>(Node::template shift<S, W>(context),
                                                                              segment);
  }
};

template <class T, class Op, class... Nodes>
  requires(Apply<T, Op, Nodes...>::outline.positions != 0)
struct PlainForm<Apply<T, Op, Nodes...>> {
  using Node = Apply<T, Op, Nodes...>;
  static constexpr bool is_mask = std::is_same_v<T, bool> && is_index<Node>;
  using Rebuilt = Apply<T, Op, typename PlainForm<Nodes>::type::Self...>;
  using type = std::conditional_t<is_mask, Slot<bool>, Rebuilt>;

  template <int S, int W, int To, int Next, class Context>
  static void describe(const Context& context, Segment& segment) {
    if constexpr (is_mask) {
      static constexpr bool answers[] = {false, true};
      const Progression<bool> mask = Node::template evaluate<S, W>(context);
      segment.starts[To] = address_of(&answers[mask.first ? 1 : 0]);
      segment.strides[To] = 0;
      segment.length = min(segment.length, mask.length);
    } else {
      for (int w = 0; w < params_of<Op>; ++w) segment.params[Next + w] = context.params[W + w];
      [&]<class... Old, class... New>(Placement<Old...> /*old*/, Placement<New...> /*new*/) {
        (PlainForm<typename Old::type>::template describe<S + Old::slot, W + Old::param, To + New::slot,
                                                          Next + New::param>(context, segment),
         ...);
      }(typename Node::Children{}, typename Rebuilt::Children{});
    }
  }
};

/// A formula that checks its values is left out, since it would also check the zeros that stand for absent elements.
template <class F>
concept HasPlainForm = F::outline.positions != 0 && !F::outline.can_fault && !F::outline.has_effects &&
                       !F::outline.one_at_a_time && PlainForm<F>::type::outline.positions == 0;

/// What runs the segments of one formula.
struct SegmentCode {
  void (*describe)(const SegmentContext& context, Segment& segment);
  Microkernel general;
  Microkernel plain;
  const Outline& general_outline;
  const Outline& plain_outline;
};

template <class Bits>
void gather_segment(std::byte* to, std::int64_t from, std::int64_t stride, std::int64_t length) {
  for (std::int64_t i = 0; i < length; ++i, from += stride) std::memcpy(to + i * sizeof(Bits), bytes_at(from), sizeof(Bits));
}

/// Copies each input that is neither contiguous nor constant to a buffer, and shortens the segment to fit those.
inline void make_contiguous(Segment& segment, const Outline& outline,
                            std::byte (*buffers)[tuning::gathered_elements * 8]) {
  for (int s = 0; s < outline.slots; ++s) {
    const std::int64_t size = slot_size(outline, s);
    if (segment.strides[s] == 0 || segment.strides[s] == size) continue;
    // Halving leaves no short remainder.
    while (segment.length > tuning::gathered_elements) segment.length = divide_up(segment.length, 2);
    (size == 1   ? gather_segment<std::int8_t>
     : size == 2 ? gather_segment<std::int16_t>
     : size == 4 ? gather_segment<std::int32_t>
                 : gather_segment<std::int64_t>)(buffers[s], segment.starts[s], segment.strides[s], segment.length);
    segment.starts[s] = address_of(buffers[s]);
    segment.strides[s] = size;
  }
}

/// Maps rows as the general microkernel does. Their positions must be linear, and they must not be updated in place.
/// `args.size` is the size of an output element.
[[gnu::noinline]] inline void map_by_segments(const SegmentCode& code, const MicrokernelArgs& args,
                                              const std::int64_t* starts, TileState* tile_state, Segment& segment,
                                              std::byte (*buffers)[tuning::gathered_elements * 8]) {
  const int output = code.general_outline.slots;
  const std::int64_t general_lanes = lanes_of(code.general_outline, register_bytes());
  const std::int64_t plain_lanes = lanes_of(code.plain_outline, register_bytes());
  MicrokernelArgs general = args;
  general.rows = 1;
  general.non_temporal = false;
  MicrokernelArgs plain = args;
  plain.rows = 1;
  plain.params = segment.params;
  plain.inner_stride = plain.outer_stride = segment.strides;
  segment.strides[code.plain_outline.slots] = 0;
  // The general microkernel takes twice as much each time, so that rows without long segments lose little.
  std::int64_t window = general_lanes;
  std::int64_t row[max_arrays];
  for (std::int64_t r = 0; r < args.rows; ++r) {
    for (int a = 0; a <= output; ++a) row[a] = starts[a] + r * args.outer_stride[a];
    for (std::int64_t i = 0; i < args.length;) {
      segment.length = args.length - i;
      code.describe({{}, args.params, nullptr, row, args.inner_stride, i}, segment);
      if (segment.length >= plain_lanes) {
        make_contiguous(segment, code.plain_outline, buffers);
        segment.starts[code.plain_outline.slots] = row[output] + i * args.size;
        plain.length = segment.length;
        plain.non_temporal = args.non_temporal && segment.length * args.size >= tuning::min_non_temporal_row_bytes;
        code.plain(&plain, segment.starts, tile_state);
        i += segment.length;
        window = general_lanes;
        continue;
      }
      const std::int64_t stop = min(i + max(window, segment.length), args.length);
      const std::int64_t first = min(i, stop - general_lanes);
      for (int a = 0; a < output; ++a) segment.starts[a] = row[a] + first * args.inner_stride[a];
      segment.starts[output] = row[output] + first * args.size;
      general.length = stop - first;
      code.general(&general, segment.starts, tile_state);
      i = stop;
      window = min(2 * window, args.length);
    }
  }
}

template <class F>
[[gnu::flatten]] void describe_segment([[maybe_unused]] const SegmentContext& context,
                                       [[maybe_unused]] Segment& segment) {
#if !defined(__CUDA_ARCH__)  // where a formula's calls to the context, which is host code, would be refused
  PlainForm<F>::template describe<0, 0, 0, 0>(context, segment);
#endif
}

template <class F>
void segments_microkernel(const MicrokernelArgs* args, const std::int64_t* starts, TileState* tile_state) {
  using Plain = typename PlainForm<F>::type::Self;
  const SegmentCode code{&describe_segment<F>, compiled_microkernel<MapMicrokernel<F>>(),
                         compiled_microkernel<MapMicrokernel<Plain>>(), F::outline, Plain::outline};
  Param params[Plain::outline.params + 1];
  alignas(max_register_bytes) std::byte buffers[Plain::outline.slots + 1][tuning::gathered_elements * 8];
  Segment segment;  // NOLINT(*-member-init): `describe` writes what is read
  segment.params = params;
  map_by_segments(code, *args, starts, tile_state, segment, buffers);
}

}  // namespace tensorkit::detail::cpu
