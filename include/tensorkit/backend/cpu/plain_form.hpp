#pragma once

// The plain form of a formula with indices, or with masks from `iota`. It has an ordinary slot in place of each indexed
// one, and of each mask, and it equals the formula over a segment of a row. The plain form of `cat({a, b}, -1)` is
// `where(mask, a, b)`. Over its first segment the mask is true, `a` is a contiguous view, and `b` is a constant zero.
// Dropout's random numbers likewise become a slot, which is filled before the formula runs.

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <type_traits>
#include <utility>

#include <tensorkit/backend/cpu/map_microkernel.hpp>
#include <tensorkit/backend/cpu/microkernel.hpp>
#include <tensorkit/backend/cpu/progression.hpp>
#include <tensorkit/ir/formula.hpp>
#include <tensorkit/ir/reindex.hpp>

namespace tensorkit::detail::cpu {

/// What a slot reads where it has no element.
alignas(8) inline constexpr std::byte zero_element[8] = {};

/// Where the random words of a slot come from.
struct Draw {
  /// Writes the words of `count` consecutive indices. It may write up to `overrun` bytes beyond them.
  void (*write)(const Draw& draw, std::uint64_t first, std::int64_t count, std::byte* words);
  const Param* op;
  std::uint64_t offset;

  static constexpr int overrun = 2 * max_register_bytes;
};

/// The arrays of the plain formula over one segment, and its parameters.
struct Segment {
  std::int64_t length;
  std::int64_t starts[max_arrays];
  std::int64_t strides[max_arrays];
  Param* params;
  /// The slots that hold random words. Their starts and strides are those of indices, and not of addresses.
  std::uint32_t drawn = 0;
  Draw draws[max_arrays];
  /// The slots that a list of indices also moves. Element k is `list[k] * bytes` further on.
  std::uint32_t listed = 0;
  struct {
    const std::int64_t* list;
    std::int64_t bytes;
  } lookups[max_arrays];
};

/// Draws each counter's four words once, where the formula would draw them for each of its four elements.
template <class Op>
struct DrawWords {
  template <class Isa>
  [[gnu::flatten]] static void run(const Draw& draw, std::uint64_t first, std::int64_t count, std::byte* words) {
    constexpr int lanes = Isa::register_bytes / 8;
    using U = Pack<std::uint64_t, Abi<Isa, lanes>>;
    const Op op = object_at<Op>(draw.op);
    const auto skipped = static_cast<std::int64_t>(first % 4);
    U index = (U::iota() << 2) + (first - first % 4);
    for (std::int64_t done = -skipped; done < count; done += 4 * lanes, index += 4 * lanes) {
      const auto bits = op.four_words(index, U(draw.offset));
      // The earlier word of a pair is its high half, and comes first in memory.
      std::uint64_t pairs[2][lanes];
      (bits.first >> 32 | bits.first << 32).store(pairs[0]);
      (bits.second >> 32 | bits.second << 32).store(pairs[1]);
      for (int k = 0; k < 2 * lanes; ++k) std::memcpy(words + 4 * (done + skipped) + 8 * k, &pairs[k % 2][k / 2], 8);
    }
    if (skipped != 0) std::memmove(words, words + 4 * skipped, 4 * static_cast<std::size_t>(count));
  }
};

/// The context of a formula from element `index` of a microkernel's `row` on. `strides` are those of the direction in
/// which it is followed: along the row, or down the rows.
struct SegmentContext : ProgressionLanes {
  const Param* params;
  Fault* fault;
  const MicrokernelArgs& args;
  const std::int64_t* starts;
  std::int64_t row;
  std::int64_t index;
  const std::int64_t* strides;
  /// How many elements of a row of indices may be read as a list.
  std::int64_t most_listed;

  /// For a slot in memory, this is its address in bytes.
  template <int S>
  Indices position() const {
    return {starts[S] + row * args.outer_stride[S] + index * args.inner_stride[S], strides[S]};
  }

  template <class Stored, int S>
  Progression<Compute<Stored>> read() const {
    const auto* const first = reinterpret_cast<const Stored*>(position<S>().first);
    if constexpr (std::is_same_v<Stored, std::int64_t>) {
      if (strides[S] == sizeof(Stored) && most_listed > 1) return {*first, 0, 1, first, 1, most_listed};
    }
    return {*first, 0, strides[S] == 0 ? end : 1};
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

/// `type` is the plain form of a node. `describe` fills in its slots from number To on, and its parameters from Next
/// on, given the node's own from S and W on. This primary template is for a node that stays as it is.
template <class Node>
struct PlainForm {
  using type = Node;

  /// A set of the slots that hold floating values, as the plain form numbers them.
  static constexpr std::uint32_t renumbered(std::uint32_t slots) { return slots; }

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
    // Within a Reindex, addresses are in elements.
    constexpr std::int64_t unit = std::is_same_v<Context, SegmentContext> ? 1 : Size;
    const Progression<bool> active = context.active();
    const Indices address = context.template position<S>();
    segment.starts[To] = active.first ? address.first * unit : address_of(zero_element);
    segment.strides[To] = active.first ? address.step * unit : 0;
    const bool is_listed = active.first && address.list && address.scale != 0;
    if (is_listed) {
      segment.listed |= 1U << To;
      segment.lookups[To] = {address.list, address.scale * unit};
      segment.starts[To] -= address.list[0] * address.scale * unit;
    }
    segment.length = min(segment.length, active.length);
    if (active.first) segment.length = min(segment.length, address.list ? address.listed : address.length);
  }
};

template <class Source, class Index>
  requires is_index<Index>
struct PlainForm<Reindex<Source, Index>> {
  using Node = Reindex<Source, Index>;
  using type = typename PlainForm<Source>::type::Self;

  static constexpr std::uint32_t renumbered(std::uint32_t slots) { return PlainForm<Source>::renumbered(slots); }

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

  static constexpr std::uint32_t renumbered(std::uint32_t slots) {
    return [&]<class... Old, class... New>(Placement<Old...> /*old*/, Placement<New...> /*new*/) {
      return (... |
              (PlainForm<typename Old::type>::renumbered(slots >> Old::slot & first_members(Old::type::outline.slots))
               << New::slot));
    }(typename Node::Children{}, typename Rebuilt::Children{});
  }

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

template <class T, class Op, class Index, class Offset>
  requires(Apply<T, Op, Index, Offset>::outline.positions != 0) && is_index<Index> && is_index<Offset> &&
          requires { typename Op::OfWord; }
struct PlainForm<Apply<T, Op, Index, Offset>> {
  using type = Apply<T, typename Op::OfWord, Slot<std::uint32_t>>;

  static constexpr std::uint32_t renumbered(std::uint32_t /*slots*/) { return 0; }

  template <int S, int W, int To, int Next, class Context>
  static void describe(const Context& context, Segment& segment) {
    constexpr int index_param = W + params_of<Op>;
    const auto index = Index::template evaluate<S, index_param>(context);
    const auto offset =
        Offset::template evaluate<S + Index::outline.slots, index_param + Index::outline.params>(context);
    segment.starts[To] = static_cast<std::int64_t>(index.first);
    segment.strides[To] = index.step;
    segment.drawn |= 1U << To;
    segment.draws[To] = {compiled_for_this_cpu<DrawWords<Op>, const Draw&, std::uint64_t, std::int64_t, std::byte*>(),
                         context.params + W, offset.first};
    const bool is_consecutive = index.step == 1 && offset.step == 0;
    segment.length = min(segment.length, is_consecutive ? min(index.length, offset.length) : 1);
  }
};

/// The plain form must spare the formula its indices, or give it more lanes. A formula that checks its values is left
/// out, since it would also check the zeros that stand for absent elements.
template <class F>
concept HasPlainForm = F::outline.positions != 0 && !F::outline.can_fault && !F::outline.has_effects &&
                       !F::outline.one_at_a_time && PlainForm<F>::type::outline.positions == 0 &&
                       (F::outline.fetches || PlainForm<F>::type::outline.widest < F::outline.widest);

}  // namespace tensorkit::detail::cpu
