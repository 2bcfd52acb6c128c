#pragma once

// Makes equal stages one node as they are built (hash consing). The planner merges equal stages in any case, but the
// reverse sweep runs before it, and would differentiate each mention of a value apart from the others.

#include <cstddef>
#include <cstring>
#include <memory>
#include <utility>
#include <vector>

#include <tensorkit/core/hash.hpp>
#include <tensorkit/core/shape.hpp>
#include <tensorkit/ir/formula.hpp>
#include <tensorkit/ir/stage.hpp>

namespace tensorkit::detail {

/// While one of these exists, it remembers the stages that its thread gives to `remember`. It keeps none alive.
class Interner {
 public:
  [[gnu::noinline]] Interner() : outer_(std::exchange(current(), this)) {}
  Interner(const Interner&) = delete;
  Interner& operator=(const Interner&) = delete;
  [[gnu::noinline]] ~Interner() { current() = outer_; }

  /// Returns the stage that was remembered under `kind` and holds `data`, or null.
  [[gnu::noinline]] static std::shared_ptr<const StageNode> find(const void* kind, const Outline& outline,
                                                                 const FormulaData& data) {
    const Interner* const self = current();
    if (!self) return nullptr;
    std::shared_ptr<const StageNode> node;
    const int found = self->table_.find(hash_of(kind, outline, data), [&](int index) {
      const Entry& entry = self->entries_[static_cast<std::size_t>(index)];
      node = std::static_pointer_cast<const StageNode>(entry.node.lock());
      return entry.kind == kind && node && holds(*node, outline, data);
    });
    return found == IndexTable::absent ? nullptr : node;
  }

  [[gnu::noinline]] static void remember(const void* kind, const Binding& result) {
    Interner* const self = current();
    if (!self) return;
    const StageNode& node = *result.stage();
    self->table_.insert(hash_of(kind, node.info->outline, {node.domain, node.slots.data(), node.params.data()}),
                        static_cast<int>(self->entries_.size()));
    self->entries_.push_back({kind, result.owner});
  }

 private:
  struct Entry {
    const void* kind;
    std::weak_ptr<const void> node;
  };

  static Interner*& current() {
    thread_local Interner* interner = nullptr;
    return interner;
  }

  static Hash hash_of(const void* kind, const Outline& outline, const FormulaData& data) {
    Hash hash = mixed(bits_of_address(kind), data.params, outline.params);
    for (const Binding* slot = data.slots; slot != data.slots + outline.slots; ++slot) {
      hash = mixed(hash, bits_of_address(slot->owner.get()) + static_cast<Hash>(slot->origin));
    }
    return hash;
  }

  static bool holds(const StageNode& node, const Outline& outline, const FormulaData& data) {
    const Binding* slot = data.slots;
    for (const Binding& own : node.slots) {
      if (own.owner != slot->owner || own.version != slot->version || !own.Access::operator==(*slot)) return false;
      ++slot;
    }
    return node.domain == data.shape &&
           std::memcmp(node.params.data(), data.params, sizeof(Param) * static_cast<std::size_t>(outline.params)) == 0;
  }

  Interner* outer_;
  IndexTable table_;
  std::vector<Entry> entries_;
};

/// The result of a map stage that is never changed afterwards, and so may be an earlier one.
[[gnu::noinline]] inline Binding interned_stage(const char* op, const StageInfo& info, const FormulaData& data) {
  if (auto known = Interner::find(&info, info.outline, data)) return bind_result(std::move(known), data.shape);
  Binding result = bind_result(make_stage_node(op, info, data), data.shape);
  Interner::remember(&info, result);
  return result;
}

}  // namespace tensorkit::detail
