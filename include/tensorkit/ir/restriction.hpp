#pragma once

// Restricts a pointwise stage to the part of its result that a view shows, as the pieces of a gradient need. If that
// part is one piece of a piecewise stage, the restricted stage reads the piece itself, and the whole is never
// assembled.
//
// The other stages that it reads are only viewed. Whether to compute those in parts too is for the planner to say,
// which knows all their readers (plan/partial_reads.hpp).

#include <cstddef>
#include <memory>
#include <optional>
#include <utility>

#include <tensorkit/core/access.hpp>
#include <tensorkit/core/hash.hpp>
#include <tensorkit/core/shape.hpp>
#include <tensorkit/core/view_map.hpp>
#include <tensorkit/core/write_log.hpp>
#include <tensorkit/ir/stage.hpp>

namespace tensorkit::detail {

/// Whether a stage may be computed in parts. One that checks indices may not, since a part would miss some.
inline bool is_restrictable(const StageNode& stage) {
  const Outline& outline = stage.info->outline;
  return !stage.stored && stage.info->state_size == 0 && !stage.info->engine && !stage.online_form &&
         !outline.can_fault && !outline.has_effects && stage.domain.numel() > 0;
}

/// Whether `slot`, over `domain`, reads as many elements of a stage's result as that has.
inline bool reads_whole_result(const Binding& slot, const Shape& domain) {
  return !slot.addressed &&
         reduced_shape(domain, slot.broadcast_dims(), true).numel() == slot.stage()->result_shape().numel();
}

class Restriction {
 public:
  /// How far restricting goes through the stages that a stage reads: through copies, or also as far as any pieces.
  /// Views that overlap would each compute the shared elements again, and that compounds, so they go only through
  /// copies.
  enum class Through : bool { copies, to_pieces };

  /// The most stages in a row that are restricted. No pass holds a longer chain, so a plan would store one anyway.
  static constexpr int max_depth = 64;

  explicit Restriction(Through through) : through_(through) {}

  /// The values of `slot` over `domain`, from a new stage of that shape if there can be one.
  [[gnu::cold]] Binding of(const Binding& slot, const Shape& domain) {
    const StageNode& stage = *slot.stage();
    const Shape own = reduced_shape(domain, slot.broadcast_dims(), true);
    if (const std::size_t p = stage.regions_before(slot.origin); p < stage.regions.size()) {
      const Region& region = stage.regions[p];
      if (region.view.origin == slot.origin && region.view.strides == slot.strides && region.shape == own) {
        return standing_for(slot, stage.slots[p]);
      }
    }
    const std::optional<ViewMap> map = is_restrictable(stage) ? slot.as_view_of(stage.domain, own) : std::nullopt;
    if (!map || depth_ == max_depth) return slot;
    const Hash hash = mixed(bits_of_address(&stage), static_cast<Hash>(slot.origin));
    const int known = index_.find(hash, [&](int k) {
      const Binding& view = at(views_, k);
      return view.stage() == &stage && view.Access::operator==(slot) && at(results_, k).stage()->domain == own;
    });
    if (known != IndexTable::absent) return standing_for(slot, at(results_, known));
    auto node = copy_of(stage);
    node->domain = own;
    node->pullback = nullptr;
    ++depth_;
    for (Binding& input : node->slots) apply(*map, input, stage.domain);
    --depth_;
    const Binding result = bind_result(std::move(node), own);
    index_.insert(hash, static_cast<int>(views_.size()));
    views_.push_back(slot);
    results_.push_back(result);
    return standing_for(slot, result);
  }

  /// Applies `map` to one slot of a formula over `domain`.
  [[gnu::cold]] void apply(const ViewMap& map, Binding& slot, const Shape& domain) {
    const bool is_stage = slot.source == Access::Source::stage && !slot.addressed;
    const bool was_whole = is_stage && reads_whole_result(slot, domain);
    slot.apply(map);
    if (!is_stage || reads_whole_result(slot, map.shape)) return;
    const bool leads_to_pieces = was_whole && through_ == Through::to_pieces && slot.stage()->splitter;
    if (slot.stage()->info->is_copy() || leads_to_pieces) slot = of(slot, map.shape);
  }

 private:
  static const Binding& at(const BindingList& list, int k) { return list[static_cast<std::size_t>(k)]; }

  /// Keeps the mark of `tk::live`, which applies to all that a stage reads.
  static Binding standing_for(const Binding& original, Binding replacement) {
    if (original.version == any_version) replacement.version = any_version;
    return replacement;
  }

  Through through_;
  int depth_ = 0;
  /// The views that have been restricted, and their results. A view keeps its stage's address from being used again.
  BindingList views_;
  BindingList results_;
  IndexTable index_;
};

}  // namespace tensorkit::detail
