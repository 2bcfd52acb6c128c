#pragma once

// Places the temporaries of a plan in one block of memory. A temporary lives from the first pass that uses it to the
// last. Passes run in order, so a later temporary may take the place of a dead one.

#include <cstdint>
#include <utility>
#include <vector>

#include <tensorkit/core/inline_vector.hpp>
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
        if (node != none && offsets_[node] == none) {
          offsets_[node] = place(graph.nodes[node].result_bytes(), last_use[node]);
        }
      }
      int kept = 0;
      for (const Block block : live_) {
        if (block.last_use != &pass) live_[kept++] = block;
      }
      live_.truncate(kept);
    }
  }

  std::int64_t bytes() const { return bytes_; }
  std::int64_t offset_of(int node) const { return offsets_[node]; }

 private:
  struct Block {
    std::int64_t start;
    std::int64_t end;
    const Pass* last_use;
  };

  /// Takes the smallest gap that is large enough, so that small temporaries do not break up the places of large ones.
  [[gnu::cold]] std::int64_t place(std::int64_t bytes, const Pass* last_use) {
    constexpr std::int64_t alignment = 64;
    const auto start_before = [&](int b) { return b == 0 ? 0 : round_up(live_[b - 1].end, alignment); };
    const auto gap_before = [&](int b) { return live_[b].start - start_before(b); };
    int best = live_.size();
    for (int b = 0; b < live_.size(); ++b) {
      if (gap_before(b) >= bytes && (best == live_.size() || gap_before(b) < gap_before(best))) best = b;
    }
    const std::int64_t start = start_before(best);
    for (int b = live_.push_back({start, start + bytes, last_use}); b > best; --b) std::swap(live_[b], live_[b - 1]);
    bytes_ = max(bytes_, start + bytes);
    return start;
  }

  InlineVector<std::int64_t, 16> offsets_;
  /// In the order of their offsets.
  InlineVector<Block, 16> live_;
  std::int64_t bytes_ = 0;
};

}  // namespace tensorkit::detail
