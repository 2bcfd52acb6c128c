#pragma once

// The program that a thread runs for each tile, and the base of the compiler that builds it.
//
// Map and reduce microkernels take only contiguous rows, so that one version of each serves every layout. An operand
// with any other layout is first copied to a dense scratch buffer, much as a BLAS packs its panels. The copy stays in
// cache and serves every step of the tile. If it is the same for all tiles, it is made only once.

#include <cstdint>
#include <new>
#include <utility>

#include <tensorkit/backend/cpu/copy_plan.hpp>
#include <tensorkit/backend/cpu/loop_nest.hpp>
#include <tensorkit/backend/cpu/memory.hpp>
#include <tensorkit/backend/cpu/reduce_states.hpp>
#include <tensorkit/backend/cpu/reuse.hpp>
#include <tensorkit/backend/cpu/schedule.hpp>
#include <tensorkit/backend/cpu/tuning.hpp>
#include <tensorkit/core/bit_set.hpp>
#include <tensorkit/core/inline_vector.hpp>
#include <tensorkit/plan/pass.hpp>

namespace tensorkit::detail::cpu {

/// The microkernels of one step. `map` is null for a reduction of a bare input, which has no formula to compute.
struct StepCode {
  Microkernel map;
  ReduceMicrokernels reduce;
  Reuse reuse;
  /// Stands in for `map` on long rows, if the formula has positions and a plain form.
  Microkernel by_segments = nullptr;
  /// Stands in for both `map` and `reduce.reduce_rows`, if the step sums the product of two slots.
  Microkernel dot = nullptr;
  /// Rounds floats to the step's narrower type, for the results that `map` does not store itself.
  Microkernel narrow = nullptr;
};

struct TileProgram {
  /// Runs once, before the first tile, and copies the operands that are the same in all tiles.
  LoopNestList setup;
  /// Runs for each tile.
  LoopNestList body;
  /// Resets the states of cross-tile reductions before the first tile of a task.
  LoopNestList prologue;
  /// Turns those states into results, and writes them, once all their tiles have been accumulated.
  LoopNestList epilogue;
  /// Lists a tile's cache lines in `groups`, to be prefetched while the tile before it is computed.
  LoopNestList prefetch;
  std::int64_t groups = 0;
  /// The room that a thread needs to run the program. Buffers, and `groups`, are offsets into it.
  std::int64_t buffer_bytes = 0;
};

class TileBuilder {
 public:
  /// The program lives as long as `scratch`.
  TileBuilder(const Schedule& schedule, const StepCode* code, const IterationSpace& tile, Scratch& scratch)
      : schedule_(schedule), pass_(schedule.pass), code_(code), tile_(tile), scratch_(scratch) {}

 protected:
  using Place = PassOperand::Place;

  /// Records a dense copy of an array, so that later steps can use it too.
  struct DenseCopy {
    StridedArray source;
    Shape extents;
    StridedArray copy;
    DenseCopy* next;
  };

  /// Returns the part of the tile that lies along a set of axes.
  [[gnu::cold]] IterationSpace space_of(AxisSet axes) const { return tile_.within(dims_of(pass_, axes)); }

  /// Returns the offset of room among a thread's buffers.
  [[gnu::cold]] std::int64_t reserve(std::int64_t bytes) {
    return std::exchange(program_.buffer_bytes, program_.buffer_bytes + round_up(bytes, tuning::cache_line_bytes));
  }

  /// Allocates a dense buffer of `size`-byte elements, with room for one more pack beyond its end.
  [[gnu::cold]] StridedArray buffer(const IterationSpace& space, std::int64_t size) {
    return space.dense(reserve(space.extents.numel() * size + max_register_bytes), size);
  }

  /// Returns a buffer for values that are consumed at once. All such buffers share their memory, which so stays in
  /// cache.
  [[gnu::cold]] StridedArray transient_buffer(const IterationSpace& space, std::int64_t size) {
    if (space.extents.numel() * size > transient_bytes_) {
      transient_bytes_ = space.extents.numel() * size;
      transient_ = buffer(space, size).offset;
    }
    return space.dense(transient_, size);
  }

  /// Returns a buffer for the result of a map. It takes the place of a dead result if it can, so that a long list of
  /// steps stays in cache.
  [[gnu::cold]] StridedArray result_buffer(const IterationSpace& space, std::int64_t size) {
    const std::int64_t bytes = space.extents.numel() * size;
    for (ResultBuffer& result : results_) {
      if (!result.is_free || result.bytes != bytes) continue;
      result.is_free = false;
      return space.dense(result.offset, size);
    }
    const StridedArray array = buffer(space, size);
    results_.push_back({array.offset, bytes, false});
    return array;
  }

  /// Frees a buffer that `result_buffer` gave, and forgets the dense copies of its values.
  [[gnu::cold]] void release(const StridedArray& array) {
    for (ResultBuffer& result : results_) {
      if (result.offset != array.offset) continue;
      result.is_free = true;
      for (DenseCopy** link = &copies_; *link;) {
        const StridedArray& source = (*link)->source;
        if (source.base == buffers_base && source.offset >= result.offset &&
            source.offset < result.offset + result.bytes) {
          *link = (*link)->next;
        } else {
          link = &(*link)->next;
        }
      }
    }
  }

  /// Whether `array` is an output that this pass also reads.
  [[gnu::cold]] bool is_updated_in_place(const StridedArray& array) const {
    bool found = false;
    for (const PassOperand& operand : pass_.operands) {
      found |= array.base < zero_base && operand.is_read && operand.place == Place::memory &&
               operand.origin == pass_.operands[array.base].origin;
    }
    return found;
  }

  /// Whether `array` is an output that gains from non-temporal stores.
  [[gnu::cold]] bool allows_non_temporal(const StridedArray& array) const {
    return array.base < zero_base && schedule_.total_bytes >= tuning::min_non_temporal_pass_bytes &&
           schedule_.bytes[array.base] >= tuning::min_prefetched_bytes && !is_updated_in_place(array);
  }

  /// Plans the copy of a buffer to an output.
  [[gnu::cold]] LoopNest& write(const StridedArray& to, const StridedArray& from, const IterationSpace& space,
                                std::int64_t size) {
    LoopNest& nest = CopyPlanner(scratch_, to, from, space, size).cheapest(allows_non_temporal(to));
    if (nest.args.non_temporal) non_temporal_outputs_.insert(to.base);
    return nest;
  }

  /// Returns the results of step `s` in the type that it stores, given a buffer of the type that it computes in.
  [[gnu::cold]] StridedArray rounded(int s, const StridedArray& results, LoopNestList& list) {
    const Step& step = pass_.steps[s];
    if (step.result_size == step.info->result_size) return results;
    const IterationSpace space = space_of(step.result_axes());
    const StridedArray arrays[] = {results, buffer(space, step.result_size)};
    LoopNest& nest = LoopNest::make(scratch_, arrays, 2);
    nest.extent(0) = max(space.extents.numel(), register_bytes() / 4);
    nest.stride(0, 0) = 4;
    nest.args.narrow = true;
    list.append(nest.finish(code_[s].narrow, 0, 0));
    return arrays[1];
  }

  /// Adds the cost of a dense copy of `array` to `cycles`. With `commit`, it also adds the copy to the program, and
  /// points `array` at the result. A copy that already exists costs nothing.
  [[gnu::cold]] void make_dense(StridedArray& array, const IterationSpace& space, std::int64_t size, double& cycles,
                                bool commit) {
    for (const DenseCopy* known = copies_; known; known = known->next) {
      if (known->source.base != array.base || known->source.offset != array.offset || known->extents != space.extents) {
        continue;
      }
      if (commit) array = known->copy;
      return;
    }
    const StridedArray copy = commit ? buffer(space, size) : space.dense(0, size);
    LoopNest& nest = CopyPlanner(scratch_, copy, array, space, size).cheapest(false);
    // An invariant copy is made only once, but reading it still costs something if it does not stay in the L1 cache.
    cycles += array.is_invariant ? static_cast<double>(space.extents.numel() * size) / 64 : nest.cycles;
    if (!commit) return;
    (array.is_invariant ? program_.setup : program_.body).append(nest);
    copies_ = new (scratch_.take(sizeof(DenseCopy))) DenseCopy{array, space.extents, copy, copies_};
    array = copy;
  }

  /// Returns the part of `array` that starts at the coordinates `origin`, or all of it if `origin` is null.
  [[gnu::cold]] static StridedArray shifted(StridedArray array, const Shape* origin) {
    for (int d = 0; origin && d < origin->size(); ++d) array.offset += (*origin)[d] * array.stride[d];
    return array;
  }

  const Schedule& schedule_;
  const Pass& pass_;
  const StepCode* code_;
  const IterationSpace& tile_;
  Scratch& scratch_;
  TileProgram program_;
  /// Where each operand of the pass is: in memory, or in the buffer of the step that computes it.
  StridedArray* arrays_ = nullptr;
  /// The operands that are written with non-temporal stores, and so must not be prefetched.
  BitSet<max_operands> non_temporal_outputs_;

 private:
  struct ResultBuffer {
    std::int64_t offset;
    std::int64_t bytes;
    bool is_free;
  };

  InlineVector<ResultBuffer, 8> results_;
  DenseCopy* copies_ = nullptr;
  std::int64_t transient_ = 0;
  std::int64_t transient_bytes_ = 0;
};

}  // namespace tensorkit::detail::cpu
