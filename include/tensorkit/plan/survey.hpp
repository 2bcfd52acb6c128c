#pragma once

// One traversal of an evaluation's stages before it is planned. An expression is lazy but stands for the values that
// its tensors had when it was built, so the traversal throws if one of them has been written since. It also collects
// the side effects that the stages carry, such as the update of batch norm's running statistics.

#include <memory>

#include <tensorkit/core/error.hpp>
#include <tensorkit/core/hash.hpp>
#include <tensorkit/core/inline_vector.hpp>
#include <tensorkit/core/shape.hpp>
#include <tensorkit/core/write_log.hpp>
#include <tensorkit/ir/stage.hpp>
#include <tensorkit/ir/update.hpp>

namespace tensorkit::detail {

/// Throws if the memory that `slot` reads over `domain` has been written since the expression was built.
inline void require_unchanged(const char* op, const Binding& slot, const Shape& domain) {
  if (write_log_of(*slot.storage()).has_changed(slot.version, slot, domain)) {
    fail<ValueError>(op,
                     "the expression reads a tensor that has been written since the expression was built: evaluate it "
                     "before the write, write in one tied assign, or say tk::live(e) to read the new values");
  }
}

class Survey {
 public:
  /// The side effects that were found. Several may describe the same write.
  UpdateList updates;
  /// Whether some stage draws unseeded random numbers, which a replayed CUDA graph could not renew.
  bool has_fresh_draw = false;

  /// A slot that reads memory, and the domain of its formula.
  struct Read {
    const Binding* slot;
    const Shape* domain;
  };
  using Reads = InlineVector<Read, 16>;
  /// If this is set, it gets all of those.
  Reads* reads = nullptr;

  /// Visits a formula's slots and the stages behind them. With `is_live`, as under `tk::live`, their tensors may have
  /// been written.
  [[gnu::noinline]] void add(const char* op, const Shape& domain, const Binding* slots, int count,
                             bool is_live = false) {
    add_slots(op, domain, slots, count, is_live);
    while (!waiting_.empty()) {
      const Visit visit = waiting_.pop_back();
      const StageNode& stage = *visit.stage;
      has_fresh_draw |= stage.is_fresh_draw;
      add_slots(op, stage.domain, stage.slots.data(), static_cast<int>(stage.slots.size()), visit.is_live);
      for (const std::shared_ptr<const Update>& update : stage.updates) {
        add_stage(*update->new_values.stage(), visit.is_live);
        updates.push_back(&update);
      }
    }
  }

 private:
  struct Visit {
    const StageNode* stage;
    bool is_live;
  };

  [[gnu::noinline]] void add_slots(const char* op, const Shape& domain, const Binding* slots, int count, bool is_live) {
    for (const Binding* slot = slots; slot != slots + count; ++slot) {
      if (slot->source == Access::Source::memory && !is_live) require_unchanged(op, *slot, domain);
      if (slot->source == Access::Source::memory && reads) reads->push_back({slot, &domain});
      if (slot->source == Access::Source::stage && domain.numel() > 0) {
        add_stage(*slot->stage(), is_live || slot->version == any_version);
      }
    }
  }

  [[gnu::noinline]] void add_stage(const StageNode& stage, bool is_live) {
    // A visit that checks the stage's tensors also serves for one that would not.
    const auto serves = [&](int was_live) { return is_live || was_live == 0; };
    if (seen_.find(bits_of_address(&stage), serves) != IndexTable::absent) return;
    seen_.insert(bits_of_address(&stage), is_live ? 1 : 0);
    waiting_.push_back({&stage, is_live});
  }

  IndexTable seen_;
  InlineVector<Visit, 16> waiting_;
};

}  // namespace tensorkit::detail
