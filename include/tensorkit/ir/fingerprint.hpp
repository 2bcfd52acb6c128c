#pragma once

// A hash of how an expression's values are computed from memory. It does not depend on where the expression was cut
// into stages, so it recognises a function's plain result in the call that `grad` makes, where other cuts are made.

#include <cstddef>
#include <cstdint>
#include <string_view>
#include <utility>

#include <tensorkit/core/hash.hpp>
#include <tensorkit/core/inline_vector.hpp>
#include <tensorkit/core/shape.hpp>
#include <tensorkit/core/type_list.hpp>
#include <tensorkit/ir/formula.hpp>
#include <tensorkit/ir/reindex.hpp>
#include <tensorkit/ir/stage.hpp>
#include <tensorkit/ir/stage_table.hpp>
#include <tensorkit/ir/update.hpp>
#include <tensorkit/math/math.hpp>

namespace tensorkit::detail {

/// By name, which needs no RTTI and is the same in every shared library.
template <class T>
Hash hash_of_type() {
  return std::hash<std::string_view>{}(static_cast<const char*>(__PRETTY_FUNCTION__));
}

/// Hashes a formula, given a hash for each slot. This primary template takes the node as a whole.
template <class Node>
struct FormulaHash {
  static Hash of(const Hash* slots, const Param* params) {
    Hash hash = mixed(0, params, Node::outline.params);
    for (int s = 0; s < Node::outline.slots; ++s) hash = mixed(hash, slots[s]);
    return hash;
  }
};

template <class Stored, class T, bool Uniform>
struct FormulaHash<Slot<Stored, T, Uniform>> {
  static Hash of(const Hash* slots, const Param* /*params*/) { return *slots; }
};

template <class Index, class T>
struct FormulaHash<Checked<Index, T>> {
  static Hash of(const Hash* slots, const Param* params) { return FormulaHash<Index>::of(slots, params + 2); }
};

/// The strides are left out, since those of a stage's result differ from those of the tensor that it copies.
template <class Source, class Index>
struct FormulaHash<Reindex<Source, Index>> {
  using Node = Reindex<Source, Index>;

  static Hash of(const Hash* slots, const Param* params) {
    return mixed(mixed(FormulaHash<Source>::of(slots, params + Node::source_param), params, 1),
                 FormulaHash<Index>::of(slots + Node::source_slots, params + Node::index_param));
  }
};

template <class T, class Op, class... Nodes>
struct FormulaHash<Apply<T, Op, Nodes...>> {
  static Hash of(const Hash* slots, const Param* params) {
    int own_params = params_of<Op>;
    if constexpr (requires { Op::fingerprinted_params; }) own_params = Op::fingerprinted_params;
    Hash hash = mixed(hash_of_type<Op>(), params, own_params);
    params += params_of<Op>;
    ((hash = mixed(hash, FormulaHash<Nodes>::of(slots, params)), slots += Nodes::outline.slots,
      params += Nodes::outline.params),
     ...);
    return hash;
  }
};

template <class Stage>
Hash hash_of_stage(const Hash* slots, const Param* params) {
  const Hash hash = FormulaHash<typename Stage::Formula>::of(slots, params);
  if constexpr (Stage::reduces) {
    using Reducer = typename Stage::Reducer;
    return mixed(mixed(hash, hash_of_type<Reducer>()), params + Stage::reducer_param, params_of<Reducer>);
  } else {
    return hash;
  }
}

/// Follows one element back to memory. Of each reduction it follows one more, chosen so as to tell strides apart.
template <class... Stages>
class Fingerprinter {
 public:
  explicit Fingerprinter(Fingerprints& known) : known_(known) {}

  /// The hash of the element of `slot` at `index`. The search keeps a stack of its own, since a graph may be deeper
  /// than a thread's stack. An element that needs unknown ones stays on it, and is hashed again after them.
  [[gnu::cold]] Hash of(const Binding& slot, const Shape& index) {
    element(slot, index);
    while (!unknown_.empty()) {
      const int count = unknown_.size();
      const auto [stage, offset] = unknown_.back();
      const auto found = known_.find({stage, offset});
      const Hash hash = found != known_.end() ? found->second : result(*stage, offset);
      if (unknown_.size() > count) continue;
      known_[{stage, offset}] = hash;
      unknown_.pop_back();
    }
    return element(slot, index);
  }

 private:
  struct Element {
    const StageNode* stage;
    std::int64_t offset;
  };

  /// The hash of an element if it is known. Otherwise the element goes on the stack.
  [[gnu::cold]] Hash element(const Binding& slot, const Shape& index) {
    std::int64_t offset = slot.origin;
    for (int d = 0; d < index.size(); ++d) offset += index[d] * slot.strides[d];
    if (slot.source != Access::Source::stage) return mixed(slot.size, static_cast<Hash>(offset));
    if (const auto found = known_.find({slot.stage(), offset}); found != known_.end()) return found->second;
    unknown_.push_back({slot.stage(), offset});
    return 0;
  }

  [[gnu::cold]] Hash result(const StageNode& stage, std::int64_t offset) {
    if (stage.domain.numel() == 0) return 0;
    if (!stage.regions.empty()) return piecewise_result(stage, offset);
    Shape index = stage.domain;
    std::int64_t rest = offset;
    std::int64_t count = 1;
    for (int d = index.size() - 1; d >= 0; --d) {
      const std::int64_t extent = stage.domain[d];
      if (contains(stage.reduced, d)) {
        index[d] = count == 1 ? extent - 1 : extent / 2;
        count *= extent;
      } else {
        index[d] = std::exchange(rest, rest / extent) % extent;
      }
    }
    Hash slots[32] = {};
    for (int s = 0; s < stage.info->outline.slots; ++s)
      slots[s] = element(stage.slots[static_cast<std::size_t>(s)], index);
    if (stage.info->engine) return mixed(mixed(slots[0], slots[1]), static_cast<Hash>(offset));
    const Hash hash = hashes[stage_table<Stages...>.index_of(stage)](slots, stage.params.data());
    return stage.reduced == 0 ? hash : mixed(hash, static_cast<Hash>(count));
  }

  /// Follows the last element of every piece, since any of them may tell two piecewise stages apart.
  [[gnu::cold]] Hash piecewise_result(const StageNode& stage, std::int64_t offset) {
    Hash hash = static_cast<Hash>(offset);
    for (std::size_t p = 0; p < stage.regions.size(); ++p) {
      const Region& region = stage.regions[p];
      Shape last = region.shape;
      for (int d = 0; d < last.size(); ++d) --last[d];
      hash = mixed(mixed(hash, static_cast<Hash>(region.view.origin)), element(stage.slots[p], last));
    }
    return hash;
  }

  static constexpr Hash (*hashes[])(const Hash* slots, const Param* params) = {&hash_of_stage<Stages>...};

  Fingerprints& known_;
  InlineVector<Element, 16> unknown_;
};

/// The fingerprint of a slot over `shape`, which leads only to stages of the given types.
template <class... Stages>
std::uint64_t fingerprint(const Binding& slot, const Shape& shape, Fingerprints& known) {
  Shape last = shape;
  for (int d = 0; d < last.size(); ++d) --last[d];
  return Fingerprinter<Stages...>(known).of(slot, last);
}

template <class... Stages>
constexpr auto fingerprint_for(TypeSet<Stages...> /*stages*/) {
  return &fingerprint<Stages...>;
}

}  // namespace tensorkit::detail
