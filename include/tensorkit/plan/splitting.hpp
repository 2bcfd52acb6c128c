#pragma once

// Splits the outputs of an evaluation along the pieces of a piecewise stage, before the graph is built.
//
// The gradient of `f(x[:, :h], x[:, h:])` is one stage for each half, side by side. If an output depends on it through
// pointwise stages alone, as `x - rate * gradient` does, the output becomes two, each over one half and reading that
// half's stage. They then fuse as any stages do. Otherwise the graph assembles the pieces in a temporary.
//
// Only the stages that are piecewise name this code, so that other programs do not compile it.

#include <cstddef>
#include <forward_list>
#include <memory>
#include <optional>
#include <utility>
#include <vector>

#include <tensorkit/core/access.hpp>
#include <tensorkit/core/hash.hpp>
#include <tensorkit/core/inline_vector.hpp>
#include <tensorkit/core/shape.hpp>
#include <tensorkit/core/view_map.hpp>
#include <tensorkit/ir/restriction.hpp>
#include <tensorkit/ir/stage.hpp>
#include <tensorkit/plan/graph.hpp>

namespace tensorkit::detail {

class OutputSplitter {
 public:
  [[gnu::cold]] static RequestList split(const Request* requests, int count) {
    const auto splitter = std::make_shared<OutputSplitter>();
    splitter->find_stored(requests, count);
    for (int r = 0; r < count; ++r) splitter->add(requests[r], r);
    return {splitter->requests_.begin(), splitter->requests_.size(), splitter};
  }

 private:
  struct Part {
    Shape shape;
    BindingList slots;
  };

  using Maps = InlineVector<ViewMap, 1>;

  /// Returns false if the set has the stage already.
  static bool insert(IndexTable& set, const StageNode& stage) {
    if (set.contains(bits_of_address(&stage))) return false;
    set.insert(bits_of_address(&stage), 0);
    return true;
  }

  static bool leads_to_pieces(const Binding& slot) {
    return slot.source == Access::Source::stage && slot.stage()->splitter != nullptr;
  }

  /// Notes the stages that something needs all at once. A piecewise one among them has to be assembled anyway, so
  /// splitting its other readers would compute its pieces twice. One that a piece reads counts too, since splitting
  /// level after level would multiply the parts.
  [[gnu::cold]] void find_stored(const Request* requests, int count) {
    struct Visit {
      const Binding* slots;
      std::size_t count;
      const Shape* domain;
      bool is_needed_whole;
    };
    InlineVector<Visit, 16> waiting;
    for (const Request* request = requests; request != requests + count; ++request) {
      waiting.push_back(
          {request->slots, static_cast<std::size_t>(request->info->outline.slots), request->shape, false});
    }
    while (!waiting.empty()) {
      const Visit visit = waiting.pop_back();
      for (const Binding* slot = visit.slots; slot != visit.slots + visit.count; ++slot) {
        if (!leads_to_pieces(*slot)) continue;
        const StageNode& stage = *slot->stage();
        const bool is_stored = visit.is_needed_whole || !reads_whole_result(*slot, *visit.domain);
        if (!insert(is_stored ? needed_whole_ : visited_, stage)) continue;
        waiting.push_back(
            {stage.slots.data(), stage.slots.size(), &stage.domain, is_stored || !is_restrictable(stage)});
      }
    }
  }

  /// The parts of `domain` in which a formula reads one piece each of some piecewise stage. Empty if there is none.
  [[gnu::cold]] Maps find_parts(const Binding* slots, std::size_t count, const Shape& domain, IndexTable& tried,
                                int depth = 0) const {
    for (const Binding* slot = slots; slot != slots + count; ++slot) {
      if (!leads_to_pieces(*slot) || needed_whole_.contains(bits_of_address(slot->stage()))) continue;
      const StageNode& stage = *slot->stage();
      const std::optional<ViewMap> inverse = slot->inverse(domain, stage.domain.numel());
      if (!inverse || !insert(tried, stage)) continue;
      std::vector<Region> regions = stage.regions;
      if (is_restrictable(stage) && depth < Restriction::max_depth) {
        for (const ViewMap& part : find_parts(stage.slots.data(), stage.slots.size(), stage.domain, tried, depth + 1)) {
          regions.push_back({part.shape, viewed(row_major(stage.domain), part)});
        }
      }
      Maps parts;
      for (const Region& region : regions) {
        if (const std::optional<ViewMap> part = reading(region, domain, *inverse)) parts.push_back(*part);
      }
      if (!parts.empty() && parts.size() == static_cast<int>(regions.size())) return parts;
    }
    return {};
  }

  /// The part of a reader's domain that reads `region`. `inverse` lists that domain in the order of what it reads.
  [[gnu::cold]] static std::optional<ViewMap> reading(const Region& region, const Shape& domain,
                                                      const ViewMap& inverse) {
    const std::optional<ViewMap> within = region.view.as_view_of(inverse.shape, region.shape);
    if (!within) return std::nullopt;
    return viewed(viewed(row_major(domain), inverse), *within).as_view_of(domain, region.shape);
  }

  [[gnu::cold]] void add(const Request& request, int output) {
    const auto count = static_cast<std::size_t>(request.info->outline.slots);
    IndexTable tried;
    const Maps maps = find_parts(request.slots, count, *request.shape, tried);
    Request next = request;
    next.part_of = output;
    if (maps.empty()) requests_.push_back(next);
    for (const ViewMap& map : maps) {
      Part& part = parts_.emplace_front(Part{map.shape, {request.slots, request.slots + count}});
      Restriction restriction(Restriction::Through::to_pieces);
      for (Binding& slot : part.slots) restriction.apply(map, slot, *request.shape);
      next.shape = &part.shape;
      next.slots = part.slots.data();
      next.target = viewed(request.target, map);
      requests_.push_back(next);
    }
  }

  IndexTable needed_whole_;
  IndexTable visited_;
  std::forward_list<Part> parts_;
  InlineVector<Request, 4> requests_;
};

}  // namespace tensorkit::detail
