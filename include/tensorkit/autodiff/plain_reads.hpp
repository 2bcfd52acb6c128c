#pragma once

// `cat`, `pad` and `roll` read their operands at computed addresses, but those are piecewise affine: the domain divides
// into a few boxes, in each of which an operand is read as a plain view, or not at all. Its gradient is then that of
// those views, and needs no scatter.
//
//   roll(x, 2) of 5 elements    the box [0, 2) reads x[3:5], and the box [2, 5) reads x[0:3]
//
// An index that depends on data cannot be followed on the host. A read that passes through one is a plain view plus
// lookups, which lookup.hpp differentiates.

#include <cstdint>
#include <optional>
#include <type_traits>
#include <utility>
#include <vector>

#include <tensorkit/autodiff/placement.hpp>
#include <tensorkit/core/access.hpp>
#include <tensorkit/core/inline_vector.hpp>
#include <tensorkit/core/overlap.hpp>
#include <tensorkit/core/shape.hpp>
#include <tensorkit/ir/formula.hpp>
#include <tensorkit/ir/reindexing.hpp>
#include <tensorkit/ir/stage.hpp>

namespace tensorkit::detail {

/// A part of a formula's domain, and the view over that part which one slot reads.
struct PlainRead {
  /// A shift whose index depends on data. It moves the view by that index, which is below `extent`, times `stride`.
  struct Lookup {
    int shift;
    std::int64_t extent;
    std::int64_t stride;

    bool operator==(const Lookup&) const = default;
  };

  using Lookups = InlineVector<Lookup, 2>;

  Box box;
  Access view;
  Lookups lookups;
  /// The dimensions along which the index of some lookup changes.
  DimSet key_dims = 0;

  bool operator==(const PlainRead&) const = default;
};

class PlainReads {
 public:
  /// Windows over padding need a box for each window that meets an edge, so they are better folded first.
  enum class OnWindows : bool { give_up, go_on };

  /// All the reads of one of the `count` slots of `x`, or no list if the search gives up.
  [[gnu::cold]] static std::optional<std::vector<PlainRead>> of(const FormulaData& x, int count, int slot,
                                                                const Reindexings& shifts, OnWindows on_windows) {
    PlainReads search(x.params, slot, shifts, on_windows);
    State whole{{Box::around(x.shape), {}, {}}, {}};
    for (int s = 0; s < count; ++s) whole.views.push_back(x.slots[s]);
    if (x.shape.numel() > 0 && !search.follow(whole, 0)) return std::nullopt;
    return search.reads_;
  }

 private:
  struct State {
    PlainRead read;
    /// The slots over the read's box.
    InlineVector<Access, 4> views;
    /// The slots that a lookup moves.
    std::uint32_t moved = 0;
  };

  PlainReads(const Param* params, int slot, const Reindexings& shifts, OnWindows on_windows)
      : params_(params), slot_(slot), shifts_(shifts), gives_up_(on_windows == OnWindows::give_up) {}

  [[gnu::cold]] void add_lookup(State& state, int number) const {
    const Reindexing& shift = shifts_.of[number];
    state.read.lookups.push_back(
        {number, object_at<std::int64_t>(params_ + shift.param), shift.stride(params_, slot_)});
    for (int s = shift.first_slot; s < shift.index_slot; ++s)
      state.moved |= shift.stride(params_, s) != 0 ? 1U << s : 0;
    for (int s = shift.index_slot; s < shift.end_slot; ++s) {
      const Access& index = state.views[s];
      state.read.key_dims |= first_members(index.strides.size()) & ~index.broadcast_dims();
    }
  }

  /// Applies the shifts from `next` on.
  [[gnu::cold]] bool follow(State state, int next) {
    const Shape shape = state.read.box.shape();
    auto& views = state.views;
    for (; next < shifts_.count; ++next) {
      const Reindexing& shift = shifts_.of[next];
      if (!shift.holds(slot_)) continue;
      if (shift.depends_on_data() || contains(state.moved, shift.index_slot)) {
        add_lookup(state, next);
        continue;
      }
      const Access position = views[shift.index_slot];
      std::int64_t low = position.origin;
      std::int64_t high = position.origin;
      for (int d = 0; d < shape.size(); ++d)
        (position.strides[d] < 0 ? low : high) += position.strides[d] * (shape[d] - 1);

      // Every mode of padding is affine before the dimension, within it and after it.
      const std::int64_t extent = object_at<std::int64_t>(params_ + shift.param);
      for (const std::int64_t edge : {std::int64_t{0}, extent}) {
        if (low < edge && edge <= high) return divide(state, next, position, edge - low, high - low);
      }
      const auto index_at = [&](std::int64_t at) { return shift.index_at(params_, at); };
      if (index_at(low) < 0 || index_at(low) >= extent) return true;
      const std::int64_t slope = low == high ? 0 : index_at(low + 1) - index_at(low);
      for (int s = shift.first_slot; s < shift.index_slot; ++s) {
        const std::int64_t stride = shift.stride(params_, s);
        Access& view = views[s];
        view.origin += stride * index_at(position.origin);
        for (int d = 0; d < shape.size(); ++d) view.strides[d] += stride * slope * position.strides[d];
      }
    }
    Access& view = state.read.view = views[slot_];
    view.addressed = false;
    view.reach = {};
    reads_.push_back(state.read);
    return !gives_up_ || !may_overlap_itself(reduced_shape(shape, view.broadcast_dims(), true), view.strides);
  }

  /// Cuts a box whose positions span `span`, so that one half has only positions less than `edge` above the lowest, if
  /// any such half exists.
  [[gnu::cold]] bool divide(const State& state, int next, const Access& position, std::int64_t edge,
                            std::int64_t span) {
    if (gives_up_ && --cuts_left_ < 0) return false;
    const Box& box = state.read.box;
    int dim = 0;
    for (int d = 1; d < position.strides.size(); ++d)
      dim = abs(position.strides[d]) > abs(position.strides[dim]) ? d : dim;
    const std::int64_t step = abs(position.strides[dim]);
    const std::int64_t extent = box.stop[dim] - box.start[dim];
    const std::int64_t below = divide_up(max(edge - (span - step * (extent - 1)), 1), step);
    const auto [first, second] =
        box.cut(dim, position.strides[dim] > 0 ? box.start[dim] + below : box.stop[dim] - below);
    for (const Box& half : {first, second}) {
      State narrowed = state;
      narrowed.read.box = half;
      for (Access& view : narrowed.views) view.apply(half.within(box));
      if (!follow(narrowed, next)) return false;
    }
    return true;
  }

  const Param* params_;
  int slot_;
  const Reindexings& shifts_;
  bool gives_up_;
  /// Padding three dimensions on both sides takes 26.
  int cuts_left_ = 100;
  std::vector<PlainRead> reads_;
};

}  // namespace tensorkit::detail
