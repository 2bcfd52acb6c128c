#pragma once

// Loop nests that are built at run time. A microkernel provides the two innermost loops, and a LoopNest adds as many
// outer loops as an iteration space of any rank needs. Dimensions are coalesced where every array's strides allow, so a
// contiguous 8 x 16 x 32 tile becomes one row of 4096 elements and takes one call.
//
// A tile's program is a list of loop nests. It is built once and serves every tile of the same shape, on every thread,
// because each array's start is an offset from a base, and only the bases change.
//
// The code that builds loop nests is marked cold, which keeps the compiler from spending time on optimising it.

#include <cstddef>
#include <cstdint>
#include <new>
#include <utility>

#include <tensorkit/backend/cpu/map_microkernel.hpp>
#include <tensorkit/backend/cpu/memory.hpp>
#include <tensorkit/backend/cpu/microkernel.hpp>
#include <tensorkit/core/shape.hpp>
#include <tensorkit/plan/pass.hpp>

namespace tensorkit::detail::cpu {

/// Indexes a tile's table of bases. Entry o, below `max_operands`, is where the pass's operand o starts in the tile.
enum Base : std::uint8_t {
  /// Always 0, for an array of indices.
  zero_base = max_operands,
  /// The address of the running thread's buffers.
  buffers_base,
  /// The address of the current task's states, for reductions that span several tiles.
  states_base,
  /// The first of one entry for each axis of the pass, which holds the index at which the tile starts along that axis.
  index_base,
  base_count = index_base + axis_count,
};

/// An array that starts at `bases[base] + offset`, and has a stride for each dimension of the pass.
struct StridedArray {
  int base = zero_base;
  /// Whether the array holds the same values in every tile, as a broadcast bias may.
  bool is_invariant = false;
  std::int64_t offset = 0;
  std::int64_t stride[max_rank] = {};
};

/// A tile or part of one. `order` lists the pass's dimensions in loop order, innermost first.
struct IterationSpace {
  const Shape& order;
  Shape extents;

  /// Returns this space with extent 1 in every dimension that is not in `dims`.
  [[gnu::cold]] IterationSpace within(DimSet dims) const {
    IterationSpace space = *this;
    for (int d = 0; d < extents.size(); ++d) space.extents[d] = contains(dims, d) ? extents[d] : 1;
    return space;
  }

  /// Lays out a gapless array of `size`-byte elements in loop order. It has stride 0 wherever the extent is 1, and so
  /// broadcasts over a larger space.
  [[gnu::cold]] StridedArray dense(std::int64_t offset, std::int64_t size, int base = buffers_base) const {
    StridedArray array{.base = base, .offset = offset};
    for (const std::int64_t d : order) {
      array.stride[d] = extents[d] == 1 ? 0 : size;
      size *= extents[d];
    }
    return array;
  }

  [[gnu::cold]] DimSet varying_dims(const StridedArray& array) const {
    DimSet dims = 0;
    for (int d = 0; d < extents.size(); ++d) dims |= array.stride[d] != 0 && extents[d] > 1 ? 1U << d : 0;
    return dims;
  }

  /// Whether consecutive elements of `array`, in loop order, are always `expected` apart.
  [[gnu::cold]] bool has_constant_stride(const StridedArray& array, std::int64_t expected) const {
    for (const std::int64_t d : order) {
      if (extents[d] > 1 && array.stride[d] != expected) return false;
      expected *= extents[d];
    }
    return true;
  }
};

/// Sorts the dimensions in `order` by the array's stride, shortest first. Broadcast dimensions go last.
[[gnu::cold]] inline Shape order_of(const StridedArray& array, Shape order) {
  const auto key = [&](int i) { return static_cast<std::uint64_t>(abs(array.stride[order[i]])) - 1; };
  for (int i = 1; i < order.size(); ++i) {
    for (int j = i; j > 0 && key(j) < key(j - 1); --j) std::swap(order[j], order[j - 1]);
  }
  return order;
}

/// A microkernel and the loops around it. `make` creates one, `add_levels` and the loop transformations shape it, and
/// `finish` sets its microkernel. Level 0 is the innermost loop.
class LoopNest {
 public:
  Microkernel microkernel = nullptr;
  MicrokernelArgs args;
  /// Describes the formula of a map whose row is shorter than a pack, and so needs `map_with_buffered_tail`.
  /// `args.size` is then the size of an output element. Null for all other loop nests.
  const Outline* buffered_tail = nullptr;
  /// Estimates of the time that the whole loop nest takes, and of how often it calls `TileState::tick`.
  double cycles = 0;
  double ticks = 0;
  /// The number of ticks between two prefetch groups while this loop nest runs.
  std::int64_t period = TileState::never;
  LoopNest* next = nullptr;

  /// Creates a loop nest over `count` arrays, with no levels yet. It lives as long as `scratch`.
  [[gnu::cold]] static LoopNest& make(Scratch& scratch, const StridedArray* arrays, int count) {
    LoopNest& nest = *new (scratch.take(sizeof(LoopNest))) LoopNest;
    nest.count_ = count;
    auto* storage = reinterpret_cast<std::int64_t*>(scratch.take(std::int64_t{8} * count * (2 + max_levels)));
    nest.bases_ = storage;
    nest.offsets_ = storage + count;
    for (int level = 0; level < max_levels; ++level) nest.levels_[level] = {1, storage + (2 + level) * count};
    for (int i = 2 * count; i < (2 + max_levels) * count; ++i) storage[i] = 0;
    for (int a = 0; a < count; ++a) {
      nest.bases_[a] = arrays[a].base;
      nest.offsets_[a] = arrays[a].offset;
    }
    return nest;
  }

  /// Adds the dimensions of `space` as outer loops, and coalesces neighbours where the strides of all arrays allow.
  [[gnu::cold]] void add_levels(const IterationSpace& space, const StridedArray* arrays) {
    const int first = rank_;
    for (const std::int64_t d : space.order) {
      if (space.extents[d] == 1) continue;
      bool merges = rank_ > first;
      for (int a = 0; merges && a < count_; ++a) {
        merges = arrays[a].stride[d] == stride(rank_ - 1, a) * extent(rank_ - 1);
      }
      for (int a = 0; !merges && a < count_; ++a) stride(rank_, a) = arrays[a].stride[d];
      rank_ += merges ? 0 : 1;
      extent(rank_ - 1) *= space.extents[d];
    }
  }

  int rank() const { return rank_; }
  std::int64_t offset(int a) const { return offsets_[a]; }
  /// The trip count of a level. Levels from `rank()` on have extent 1.
  std::int64_t& extent(int level) { return levels_[level].extent; }
  std::int64_t& stride(int level, int a) { return levels_[level].strides[a]; }

  /// Loop interchange: moves a level inwards. If `from` is `rank()`, this inserts a new level of extent 1.
  [[gnu::cold]] void move_level(int from, int to) {
    if (from >= rank_) rank_ = from + 1;
    for (; from > to; --from) std::swap(levels_[from], levels_[from - 1]);
  }

  /// Removes the innermost level, for a microkernel that covers it by other means.
  [[gnu::cold]] void drop_level() {
    for (int level = 1; level < max_levels; ++level) std::swap(levels_[level - 1], levels_[level]);
    levels_[max_levels - 1].extent = 1;
    --rank_;
  }

  /// Loop reversal: makes a level run from its last element to its first.
  [[gnu::cold]] void reverse(int level) {
    for (int a = 0; a < count_; ++a) {
      offsets_[a] += (extent(level) - 1) * stride(level, a);
      stride(level, a) = -stride(level, a);
    }
  }

  /// If the microkernel's outer loop (level 1) is too short to pay for a call, interchanges it with a longer one.
  [[gnu::cold]] void lengthen_outer_loop() {
    for (int level = 2; level < rank_; ++level) {
      if (extent(1) < 8 && extent(level) > extent(1)) move_level(level, 1);
    }
  }

  /// Gives the two innermost levels to the microkernel `body`, for which one row costs `row_cycles` and `row_ticks`.
  [[gnu::cold]] LoopNest& finish(Microkernel body, double row_cycles, double row_ticks) {
    microkernel = body;
    args.length = extent(0);
    args.rows = extent(1);
    args.inner_stride = levels_[0].strides;
    args.outer_stride = levels_[1].strides;
    std::int64_t calls = 1;
    for (int level = 2; level < rank_; ++level) calls *= extent(level);
    const auto rows = static_cast<double>(calls * args.rows);
    cycles = static_cast<double>(calls) * tuning::cycles::call + rows * row_cycles;
    ticks = rows * row_ticks;
    return *this;
  }

  /// Runs `nest` and those that are linked after it, on the tile that `bases` locates.
  [[gnu::noinline]] static void run_all(const LoopNest* nest, const std::int64_t* bases, TileState& tile_state) {
    for (; nest; nest = nest->next) {
      std::int64_t starts[max_arrays];
      for (int a = 0; a < nest->count_; ++a) starts[a] = bases[nest->bases_[a]] + nest->offsets_[a];
      tile_state.period = nest->period;
      tile_state.countdown = min(tile_state.countdown, nest->period);
      if (nest->buffered_tail) {
        map_with_buffered_tail(nest->microkernel, nest->args, starts, &tile_state, *nest->buffered_tail,
                               nest->args.size);
      } else if (nest->rank_ <= 2) {
        nest->microkernel(&nest->args, starts, &tile_state);
      } else {
        nest->run_level(nest->rank_ - 1, starts, tile_state);
      }
    }
  }

 private:
  static constexpr int max_levels = max_rank + 2;

  struct Level {
    std::int64_t extent;
    std::int64_t* strides;
  };

  [[gnu::noinline]] void run_level(int level, std::int64_t* starts, TileState& tile_state) const {
    const Level& current = levels_[level];
    for (std::int64_t i = 0; i < current.extent; ++i) {
      level == 2 ? microkernel(&args, starts, &tile_state) : run_level(level - 1, starts, tile_state);
      for (int a = 0; a < count_; ++a) starts[a] += current.strides[a];
    }
    for (int a = 0; a < count_; ++a) starts[a] -= current.extent * current.strides[a];
  }

  int count_ = 0;
  int rank_ = 0;
  std::int64_t* bases_ = nullptr;
  std::int64_t* offsets_ = nullptr;
  Level levels_[max_levels];
};

/// A linked list of loop nests, and their total estimated time. It does not own them.
class LoopNestList {
 public:
  LoopNest* first = nullptr;
  double cycles = 0;

  void append(LoopNest& nest) {
    (last_ ? last_->next : first) = &nest;
    last_ = &nest;
    cycles += nest.cycles;
  }

  void append(const LoopNestList& list) {
    if (!list.first) return;
    (last_ ? last_->next : first) = list.first;
    last_ = list.last_;
    cycles += list.cycles;
  }

  void prepend(LoopNest& nest) {
    if (!last_) last_ = &nest;
    nest.next = std::exchange(first, &nest);
    cycles += nest.cycles;
  }

 private:
  LoopNest* last_ = nullptr;
};

}  // namespace tensorkit::detail::cpu
