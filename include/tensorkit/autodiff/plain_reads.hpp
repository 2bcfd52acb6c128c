#pragma once

// `cat`, `pad` and `roll` read their operands at computed addresses, but those are piecewise affine: the domain divides
// into a few boxes, in each of which an operand is read as a plain view, or not at all. Its gradient is then that of
// those views, and needs no scatter.
//
//   roll(x, 2) of 5 elements    the box [0, 2) reads x[3:5], and the box [2, 5) reads x[0:3]

#include <cstddef>
#include <cstdint>
#include <optional>
#include <type_traits>
#include <utility>
#include <vector>

#include <tensorkit/autodiff/placement.hpp>
#include <tensorkit/core/access.hpp>
#include <tensorkit/core/overlap.hpp>
#include <tensorkit/core/shape.hpp>
#include <tensorkit/ir/formula.hpp>
#include <tensorkit/ir/reindex.hpp>
#include <tensorkit/ir/stage.hpp>

namespace tensorkit::detail {

/// A Reindex node, and where its slots and parameters are among a formula's.
struct Shift {
  enum class Index : std::uint8_t { position, padded_position, computed };

  Index index;
  int first_slot;
  int index_slot;
  int param;
  int index_param;
};

template <class Index>
inline constexpr Shift::Index kind_of_index =
    std::is_same_v<Index, Position<>>                                  ? Shift::Index::position
    : std::is_same_v<Index, Apply<std::int64_t, PadIndex, Position<>>> ? Shift::Index::padded_position
                                                                       : Shift::Index::computed;

/// The Reindex nodes of a formula, each before those that it holds.
struct Shifts {
  Shift of[32] = {};
  int count = 0;

  template <class Node>
  constexpr void add(const Node* /*leaf*/, int /*slot*/, int /*param*/) {}

  template <class... Child>
  constexpr void add(const Placement<Child...>* /*children*/, [[maybe_unused]] int slot, [[maybe_unused]] int param) {
    (add(static_cast<typename Child::type*>(nullptr), slot + Child::slot, param + Child::param), ...);
  }

  template <class T, class Op, class... Nodes>
  constexpr void add(const Apply<T, Op, Nodes...>* /*node*/, int slot, int param) {
    add(static_cast<typename Apply<T, Op, Nodes...>::Children*>(nullptr), slot, param);
  }

  template <class Source, class Index>
  constexpr void add(const Reindex<Source, Index>* /*node*/, int slot, int param) {
    using Whole = Reindex<Source, Index>;
    of[count++] = {kind_of_index<Index>, slot, slot + Whole::source_slots, param, param + Whole::index_param};
    add(static_cast<Source*>(nullptr), slot, param + Whole::source_param);
  }
};

template <class F>
constexpr Shifts list_shifts() {
  Shifts shifts;
  shifts.add(static_cast<F*>(nullptr), 0, 0);
  return shifts;
}

template <class F>
inline constexpr Shifts shifts_of = list_shifts<F>();

/// A part of a formula's domain, and the view over that part which one slot reads.
struct PlainRead {
  Box box;
  Access view;

  bool operator==(const PlainRead&) const = default;
};

class PlainReads {
 public:
  /// All the reads of one of the `count` slots of `x`. There is no such list if an index depends on data, or if windows
  /// read an element several times.
  [[gnu::cold]] static std::optional<std::vector<PlainRead>> of(const FormulaData& x, int count, int slot,
                                                                const Shifts& shifts) {
    PlainReads search(x.params, static_cast<std::size_t>(slot), shifts);
    if (x.shape.numel() > 0 && !search.follow(Box::around(x.shape), {x.slots, x.slots + count}, 0)) return std::nullopt;
    return search.reads_;
  }

 private:
  PlainReads(const Param* params, std::size_t slot, const Shifts& shifts)
      : params_(params), slot_(slot), shifts_(shifts) {}

  /// Applies the shifts from `next` on to `views`, which are the slots over `box`.
  [[gnu::cold]] bool follow(const Box& box, std::vector<Access> views, int next) {
    const Shape shape = box.shape();
    for (; next < shifts_.count; ++next) {
      const Shift& shift = shifts_.of[next];
      if (std::cmp_less(slot_, shift.first_slot) || std::cmp_greater_equal(slot_, shift.index_slot)) continue;
      if (shift.index == Shift::Index::computed) return false;
      const Access position = views[static_cast<std::size_t>(shift.index_slot)];
      std::int64_t low = position.origin;
      std::int64_t high = position.origin;
      for (int d = 0; d < shape.size(); ++d)
        (position.strides[d] < 0 ? low : high) += position.strides[d] * (shape[d] - 1);

      // Every mode of padding is affine before the dimension, within it and after it.
      const std::int64_t extent = object_at<std::int64_t>(params_ + shift.param);
      for (const std::int64_t edge : {std::int64_t{0}, extent}) {
        if (low < edge && edge <= high) return divide(box, views, next, position, edge - low, high - low);
      }
      const auto index_at = [&](std::int64_t at) {
        return shift.index == Shift::Index::position ? at : object_at<PadIndex>(params_ + shift.index_param)(at);
      };
      if (index_at(low) < 0 || index_at(low) >= extent) return true;
      const std::int64_t slope = low == high ? 0 : index_at(low + 1) - index_at(low);
      for (int s = shift.first_slot; s < shift.index_slot; ++s) {
        const std::int64_t stride = object_at<std::int64_t>(params_ + shift.param + 1 + (s - shift.first_slot));
        Access& view = views[static_cast<std::size_t>(s)];
        view.origin += stride * index_at(position.origin);
        for (int d = 0; d < shape.size(); ++d) view.strides[d] += stride * slope * position.strides[d];
      }
    }
    Access& view = views[slot_];
    view.addressed = false;
    view.reach = {};
    reads_.push_back({box, view});
    return !may_overlap_itself(reduced_shape(shape, view.broadcast_dims(), true), view.strides);
  }

  /// Cuts a box whose positions span `span`, so that one half has only positions less than `edge` above the lowest, if
  /// any such half exists.
  [[gnu::cold]] bool divide(const Box& box, const std::vector<Access>& views, int next, const Access& position,
                            std::int64_t edge, std::int64_t span) {
    if (--cuts_left_ < 0) return false;
    int dim = 0;
    for (int d = 1; d < position.strides.size(); ++d)
      dim = abs(position.strides[d]) > abs(position.strides[dim]) ? d : dim;
    const std::int64_t step = abs(position.strides[dim]);
    const std::int64_t extent = box.stop[dim] - box.start[dim];
    const std::int64_t below = divide_up(max(edge - (span - step * (extent - 1)), 1), step);
    const auto [first, second] =
        box.cut(dim, position.strides[dim] > 0 ? box.start[dim] + below : box.stop[dim] - below);
    for (const Box& half : {first, second}) {
      std::vector<Access> narrowed = views;
      for (Access& view : narrowed) view.apply(half.within(box));
      if (!follow(half, narrowed, next)) return false;
    }
    return true;
  }

  const Param* params_;
  std::size_t slot_;
  const Shifts& shifts_;
  /// Padding three dimensions on both sides takes 26.
  int cuts_left_ = 100;
  std::vector<PlainRead> reads_;
};

}  // namespace tensorkit::detail
