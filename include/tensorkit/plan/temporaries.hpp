#pragma once

// Places the temporaries of a plan in one block of memory. A temporary lives from the first pass that uses it to the
// last. Passes run in order, so a later temporary may take the place of a dead one.

#include <cstdint>
#include <optional>
#include <vector>

#include <tensorkit/core/inline_vector.hpp>
#include <tensorkit/core/ordered_set.hpp>
#include <tensorkit/core/shape.hpp>
#include <tensorkit/plan/graph.hpp>
#include <tensorkit/plan/pass.hpp>

namespace tensorkit::detail {

class TemporaryLayout {
 public:
  [[gnu::cold]] TemporaryLayout(const Graph& graph, const std::vector<Pass>& passes)
      : offsets_(graph.nodes.size(), none) {
    // A buffered output is copied after the last pass.
    InlineVector<const Pass*, 16> last_use(graph.nodes.size(), nullptr);
    for (const Pass& pass : passes) {
      for (const PassOperand& operand : pass.operands) {
        if (operand.temporary != none && !graph.nodes[operand.temporary].buffered) last_use[operand.temporary] = &pass;
      }
    }
    for (const Pass& pass : passes) {
      for (const PassOperand& operand : pass.operands) {
        const int node = operand.temporary;
        if (node != none && offsets_[node] == none) offsets_[node] = allocate(graph.nodes[node].result_bytes());
      }
      for (const PassOperand& operand : pass.operands) {
        const int node = operand.temporary;
        if (node == none || last_use[node] != &pass) continue;
        release(offsets_[node], offsets_[node] + round_up(graph.nodes[node].result_bytes(), alignment));
        last_use[node] = nullptr;
      }
    }
  }

  std::int64_t bytes() const { return bytes_; }
  std::int64_t offset_of(int node) const { return offsets_[node]; }

 private:
  static constexpr std::int64_t alignment = 64;

  /// Takes the smallest gap that is large enough, so that small temporaries do not break up the places of large ones.
  [[gnu::cold]] std::int64_t allocate(std::int64_t bytes) {
    const std::int64_t size = round_up(bytes, alignment);
    std::int64_t start = top_;
    if (const std::optional<OrderedSet::Key> gap = by_size_.first_from({size, 0})) {
      start = gap->second;
      remove_gap(start, start + gap->first);
      release(start + size, start + gap->first);
    } else {
      top_ += size;
    }
    bytes_ = max(bytes_, start + bytes);
    return start;
  }

  /// Makes a gap, and joins it with its neighbours.
  [[gnu::cold]] void release(std::int64_t start, std::int64_t end) {
    if (start == end) return;
    if (const auto before = by_start_.before({start, 0}); before && before->second == start) {
      remove_gap(start = before->first, before->second);
    }
    if (const auto after = by_start_.first_from({end, 0}); after && after->first == end) {
      remove_gap(after->first, end = after->second);
    }
    if (end == top_) {
      top_ = start;
    } else {
      by_start_.insert({start, end});
      by_size_.insert({end - start, start});
    }
  }

  [[gnu::cold]] void remove_gap(std::int64_t start, std::int64_t end) {
    by_start_.erase({start, end});
    by_size_.erase({end - start, start});
  }

  InlineVector<std::int64_t, 16> offsets_;
  /// The gaps between live temporaries, as (start, end) and as (size, start). Nothing lives from `top_` on.
  OrderedSet by_start_;
  OrderedSet by_size_;
  std::int64_t top_ = 0;
  std::int64_t bytes_ = 0;
};

}  // namespace tensorkit::detail
