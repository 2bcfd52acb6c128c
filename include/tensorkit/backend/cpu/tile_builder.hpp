#pragma once

// What the parts of a tile's compiler share: its program, its buffers, and the copies into and out of them.

#include <cstdint>
#include <new>

#include <tensorkit/backend/cpu/copy_plan.hpp>
#include <tensorkit/backend/cpu/memory.hpp>
#include <tensorkit/backend/cpu/nest.hpp>
#include <tensorkit/backend/cpu/reuse.hpp>
#include <tensorkit/backend/cpu/schedule.hpp>
#include <tensorkit/backend/cpu/states.hpp>
#include <tensorkit/backend/cpu/tuning.hpp>
#include <tensorkit/plan/pass.hpp>

namespace tensorkit::detail::cpu {

/// The compiled code of one step. A reduction of a slot as it is stored has no map.
struct StepCode {
  Loop map;
  ReduceLoops reduce;
  Reuse reuse;
};

struct TileProgram {
  /// Once, before the first tile: copies of what is the same in all.
  NestList setup;
  /// For each tile, and around each stretch of tiles along the streamed dimensions.
  NestList body;
  NestList begin_stream;
  NestList end_stream;
  /// Lists a tile's lines in `groups`, for the tile before it to prefetch.
  NestList prefetch;
  LineGroup* groups = nullptr;
};

class TileBuilder {
 public:
  /// The program lives as long as `scratch`.
  TileBuilder(const Schedule& schedule, const StepCode* code, const Box& tile, Scratch& scratch)
      : schedule_(schedule), pass_(schedule.pass), code_(code), tile_(tile), scratch_(scratch) {}

 protected:
  using Place = PassOperand::Place;

  /// A copy that later steps may use too.
  struct Staged {
    View source;
    Shape extents;
    View copy;
    const Staged* next;
  };

  [[gnu::cold]] Box box_of(AxisSet axes) const { return tile_.within(dims_of(pass_, axes)); }

  /// With room for a pack beyond its end.
  [[gnu::cold]] View buffer(const Box& box, std::int64_t size) {
    return box.dense(address_of(scratch_.take(box.extents.numel() * size + max_register_bytes)), size);
  }

  /// A buffer that is used up at once. All share their memory, which so stays in cache.
  [[gnu::cold]] View passing_buffer(const Box& box, std::int64_t size) {
    if (box.extents.numel() * size > passing_bytes_) {
      passing_bytes_ = box.extents.numel() * size;
      passing_ = buffer(box, size).offset;
    }
    return box.dense(passing_, size);
  }

  /// Whether a view is of an output that this pass also reads.
  [[gnu::cold]] bool is_updated(const View& view) const {
    bool found = false;
    for (const PassOperand& operand : pass_.operands) {
      found |= view.base < zero_base && operand.is_read && operand.place == Place::memory &&
               operand.origin == pass_.operands[view.base].origin;
    }
    return found;
  }

  [[gnu::cold]] bool may_bypass(const View& view) const {
    return view.base < zero_base && schedule_.total_bytes >= tuning::min_streamed_pass_bytes &&
           schedule_.bytes[view.base] >= tuning::min_prefetched_bytes && !is_updated(view);
  }

  [[gnu::cold]] Nest& write(const View& to, const View& from, const Box& box, std::int64_t size) {
    Nest& nest = CopyPlanner(scratch_, to, from, box, size).cheapest(may_bypass(to));
    if (nest.sweep.bypass) bypassed_ |= std::uint64_t{1} << to.base;
    return nest;
  }

  /// Adds the cycles that a dense copy of `view` would take. If `commit`, also makes it and puts it in `view`.
  [[gnu::cold]] void stage(View& view, const Box& box, std::int64_t size, double& cycles, bool commit) {
    for (const Staged* staged = staged_; staged; staged = staged->next) {
      if (staged->source.base != view.base || staged->source.offset != view.offset || staged->extents != box.extents) {
        continue;
      }
      if (commit) view = staged->copy;
      return;
    }
    const View copy = commit ? buffer(box, size) : box.dense(0, size);
    Nest& nest = CopyPlanner(scratch_, copy, view, box, size).cheapest(false);
    // What leaves the first-level cache is not free, even if it is copied only once.
    cycles += view.is_invariant ? static_cast<double>(box.extents.numel() * size) / 64 : nest.cycles;
    if (!commit) return;
    (view.is_invariant ? program_.setup : program_.body).append(nest);
    staged_ = new (scratch_.take(sizeof(Staged))) Staged{view, box.extents, copy, staged_};
    view = copy;
  }

  /// `view` from `origin` on, if there is one.
  [[gnu::cold]] static View moved(View view, const Shape* origin) {
    for (int d = 0; origin && d < origin->size(); ++d) view.offset += (*origin)[d] * view.stride[d];
    return view;
  }

  const Schedule& schedule_;
  const Pass& pass_;
  const StepCode* code_;
  const Box& tile_;
  Scratch& scratch_;
  TileProgram program_;
  /// Of each operand.
  View* views_ = nullptr;
  /// The operands that are written around the cache.
  std::uint64_t bypassed_ = 0;

 private:
  const Staged* staged_ = nullptr;
  std::int64_t passing_ = 0;
  std::int64_t passing_bytes_ = 0;
};

}  // namespace tensorkit::detail::cpu
