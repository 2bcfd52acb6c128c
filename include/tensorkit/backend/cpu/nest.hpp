#pragma once

// A nest: one loop of sweep.hpp, with the outer levels that carry it over a box of any rank. A tile's program is a list
// of nests, which holds for every tile of that shape because addresses count from bases that move with the tile.

#include <cstddef>
#include <cstdint>
#include <new>
#include <utility>

#include <tensorkit/backend/cpu/map_loop.hpp>
#include <tensorkit/backend/cpu/memory.hpp>
#include <tensorkit/backend/cpu/sweep.hpp>
#include <tensorkit/core/shape.hpp>
#include <tensorkit/plan/pass.hpp>

namespace tensorkit::detail::cpu {

/// The bases are each operand's first element in the tile, and then these.
enum Base : std::uint8_t {
  zero_base = max_operands,
  /// The states of the steps that reduce the streamed axis.
  states_base,
  /// The tile's first index along each axis.
  index_base,
  base_count = index_base + axis_count,
};

/// A stream over a pass's dimensions.
struct View {
  int base = zero_base;
  /// Whether it holds the same values in every tile.
  bool is_invariant = false;
  std::int64_t offset = 0;
  std::int64_t stride[max_rank] = {};
};

/// Part of a tile: the dimensions from the innermost out, and an extent for each dimension of the pass.
struct Box {
  const Shape& order;
  Shape extents;

  /// With extent 1 outside `dims`.
  [[gnu::cold]] Box within(DimSet dims) const {
    Box box = *this;
    for (int d = 0; d < extents.size(); ++d) box.extents[d] = contains(dims, d) ? extents[d] : 1;
    return box;
  }

  /// Without gaps, and broadcast along dimensions of extent 1.
  [[gnu::cold]] View dense(std::int64_t offset, std::int64_t size) const {
    View view{.offset = offset};
    for (const std::int64_t d : order) {
      view.stride[d] = extents[d] == 1 ? 0 : size;
      size *= extents[d];
    }
    return view;
  }

  [[gnu::cold]] DimSet varies(const View& view) const {
    DimSet dims = 0;
    for (int d = 0; d < extents.size(); ++d) dims |= view.stride[d] != 0 && extents[d] > 1 ? 1U << d : 0;
    return dims;
  }

  /// Whether `view` walks the box with one stride, `step`.
  [[gnu::cold]] bool is_even(const View& view, std::int64_t step) const {
    for (const std::int64_t d : order) {
      if (extents[d] > 1 && view.stride[d] != step) return false;
      step *= extents[d];
    }
    return true;
  }
};

/// The dimensions along which `view` moves, from the shortest stride to the longest, and then the others.
[[gnu::cold]] inline Shape order_of(const View& view, Shape order) {
  const auto key = [&](int i) { return static_cast<std::uint64_t>(magnitude(view.stride[order[i]])) - 1; };
  for (int i = 1; i < order.size(); ++i) {
    for (int j = i; j > 0 && key(j) < key(j - 1); --j) std::swap(order[j], order[j - 1]);
  }
  return order;
}

class Nest {
 public:
  Loop loop = nullptr;
  Sweep sweep;
  /// Set for a map whose one row needs `map_with_care`; the sweep's size is then that of its results.
  const Outline* with_care = nullptr;
  /// Estimates: the time of the whole nest, and how often it calls `tick`.
  double cycles = 0;
  double ticks = 0;
  std::int64_t period = TileState::never;
  Nest* next = nullptr;

  /// A nest without levels, which lives as long as `scratch`.
  [[gnu::cold]] static Nest& make(Scratch& scratch, const View* views, int count) {
    Nest& nest = *new (scratch.take(sizeof(Nest))) Nest;
    nest.count_ = count;
    auto* numbers = reinterpret_cast<std::int64_t*>(scratch.take(std::int64_t{8} * count * (2 + max_levels)));
    nest.bases_ = numbers;
    nest.offsets_ = numbers + count;
    for (int level = 0; level < max_levels; ++level) nest.levels_[level] = {1, numbers + (2 + level) * count};
    for (int i = 2 * count; i < (2 + max_levels) * count; ++i) numbers[i] = 0;
    for (int s = 0; s < count; ++s) {
      nest.bases_[s] = views[s].base;
      nest.offsets_[s] = views[s].offset;
    }
    return nest;
  }

  /// Adds the dimensions of `box` as outer levels, merging those that every stream allows.
  [[gnu::cold]] void add_levels(const Box& box, const View* views) {
    const int first = rank_;
    for (const std::int64_t d : box.order) {
      if (box.extents[d] == 1) continue;
      bool merges = rank_ > first;
      for (int s = 0; merges && s < count_; ++s) {
        merges = views[s].stride[d] == stride(rank_ - 1, s) * extent(rank_ - 1);
      }
      for (int s = 0; !merges && s < count_; ++s) stride(rank_, s) = views[s].stride[d];
      rank_ += merges ? 0 : 1;
      extent(rank_ - 1) *= box.extents[d];
    }
  }

  int rank() const { return rank_; }
  std::int64_t offset(int stream) const { return offsets_[stream]; }
  /// Level 0 is the innermost. Those from `rank()` on have extent 1.
  std::int64_t& extent(int level) { return levels_[level].extent; }
  std::int64_t& stride(int level, int stream) { return levels_[level].strides[stream]; }

  /// Moves a level inwards, or with `from == rank()` inserts one of extent 1.
  [[gnu::cold]] void move_level(int from, int to) {
    if (from >= rank_) rank_ = from + 1;
    for (; from > to; --from) std::swap(levels_[from], levels_[from - 1]);
  }

  /// Forgets the innermost level, which the loop covers in some other way.
  [[gnu::cold]] void drop_level() {
    for (int level = 1; level < max_levels; ++level) std::swap(levels_[level - 1], levels_[level]);
    levels_[max_levels - 1].extent = 1;
    --rank_;
  }

  /// Walks a level from its other end.
  [[gnu::cold]] void reverse(int level) {
    for (int s = 0; s < count_; ++s) {
      offsets_[s] += (extent(level) - 1) * stride(level, s);
      stride(level, s) = -stride(level, s);
    }
  }

  /// If the second level is short, and so not worth a call, brings in the longest of the outer ones instead.
  [[gnu::cold]] void lengthen_sweep() {
    for (int level = 2; level < rank_; ++level) {
      if (extent(1) < 8 && extent(level) > extent(1)) move_level(level, 1);
    }
  }

  /// Hands the two inner levels to `body`. A row of them takes `row_cycles` and has `row_ticks`.
  [[gnu::cold]] Nest& finish(Loop body, double row_cycles, double row_ticks) {
    loop = body;
    sweep.length = extent(0);
    sweep.rows = extent(1);
    sweep.step = levels_[0].strides;
    sweep.pitch = levels_[1].strides;
    std::int64_t calls = 1;
    for (int level = 2; level < rank_; ++level) calls *= extent(level);
    const auto rows = static_cast<double>(calls * sweep.rows);
    cycles = static_cast<double>(calls) * tuning::cycles::call + rows * row_cycles;
    ticks = rows * row_ticks;
    return *this;
  }

  /// Runs this nest and those after it.
  [[gnu::noinline]] static void run_all(const Nest* nest, const std::int64_t* bases, TileState& state) {
    for (; nest; nest = nest->next) {
      std::int64_t at[max_streams];
      for (int s = 0; s < nest->count_; ++s) at[s] = bases[nest->bases_[s]] + nest->offsets_[s];
      state.period = nest->period;
      state.wait = lesser(state.wait, nest->period);
      if (nest->with_care) {
        map_with_care(nest->loop, nest->sweep, at, &state, *nest->with_care, nest->sweep.size);
      } else if (nest->rank_ <= 2) {
        nest->loop(&nest->sweep, at, &state);
      } else {
        nest->run_level(nest->rank_ - 1, at, state);
      }
    }
  }

 private:
  static constexpr int max_levels = max_rank + 2;

  struct Level {
    std::int64_t extent;
    std::int64_t* strides;
  };

  [[gnu::noinline]] void run_level(int level, std::int64_t* at, TileState& state) const {
    const Level& own = levels_[level];
    for (std::int64_t i = 0; i < own.extent; ++i) {
      level == 2 ? loop(&sweep, at, &state) : run_level(level - 1, at, state);
      for (int s = 0; s < count_; ++s) at[s] += own.strides[s];
    }
    for (int s = 0; s < count_; ++s) at[s] -= own.extent * own.strides[s];
  }

  int count_ = 0;
  int rank_ = 0;
  std::int64_t* bases_ = nullptr;
  std::int64_t* offsets_ = nullptr;
  Level levels_[max_levels];
};

class NestList {
 public:
  Nest* first = nullptr;
  double cycles = 0;

  void append(Nest& nest) {
    (last_ ? last_->next : first) = &nest;
    last_ = &nest;
    cycles += nest.cycles;
  }

  void append(const NestList& list) {
    if (!list.first) return;
    (last_ ? last_->next : first) = list.first;
    last_ = list.last_;
    cycles += list.cycles;
  }

  void prepend(Nest& nest) {
    if (!last_) last_ = &nest;
    nest.next = std::exchange(first, &nest);
    cycles += nest.cycles;
  }

 private:
  Nest* last_ = nullptr;
};

}  // namespace tensorkit::detail::cpu
