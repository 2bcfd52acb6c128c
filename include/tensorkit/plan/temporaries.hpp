#pragma once

// Places the temporaries of a plan in one block of memory. A temporary lives from the first pass that uses it to the
// last. Passes run in order, so a later temporary may take the place of a dead one.
//
// Placing them in the order of the passes, as an allocator would, can leave gaps of a third of the block. If there are
// gaps, they are placed again from the largest to the smallest ("greedy by size"). Those that then stick out go
// earlier in the next attempt ("squeaky wheel").

#include <cstdint>
#include <optional>

#include <tensorkit/core/inline_vector.hpp>
#include <tensorkit/core/interval_index.hpp>
#include <tensorkit/core/ordered_set.hpp>
#include <tensorkit/core/shape.hpp>
#include <tensorkit/plan/free_list.hpp>

namespace tensorkit::detail {

class TemporaryLayout {
 public:
  struct Temporary {
    std::int64_t bytes;
    int first_pass;
    int last_pass;
  };

  /// In the order of their first passes.
  using Temporaries = InlineVector<Temporary, 16>;

  [[gnu::cold]] explicit TemporaryLayout(const Temporaries& temporaries) {
    const Crowding crowding = place_in_order(temporaries);
    const std::int64_t goal = crowding.peak_bytes + crowding.peak_bytes / 32;
    // An attempt takes time for each pair of temporaries that live at once. Where thousands do, gaps matter little.
    const std::int64_t affordable = ((1 << 18) + std::int64_t{32} * temporaries.size()) / (crowding.pairs + 1);
    InlineVector<std::int64_t, 16> priorities;
    for (const Temporary& temporary : temporaries) priorities.push_back(padded(temporary) / 64);
    for (int attempt = 0; attempt < min(affordable, 16) && bytes_ > goal; ++attempt) {
      place_by_priority(temporaries, priorities, goal);
    }
  }

  std::int64_t bytes() const { return bytes_; }
  std::int64_t offset_of(int temporary) const { return offsets_[temporary]; }

 private:
  struct Crowding {
    std::int64_t peak_bytes = 0;
    std::int64_t pairs = 0;
  };

  static std::int64_t padded(const Temporary& temporary) { return round_up(temporary.bytes, 64); }

  [[gnu::cold]] Crowding place_in_order(const Temporaries& temporaries) {
    Crowding crowding;
    FreeList free_list;
    OrderedSet by_last_pass;
    std::int64_t live_bytes = 0;
    int live_count = 0;
    for (const Temporary& next : temporaries) {
      for (auto dead = by_last_pass.first(); dead && dead->first < next.first_pass; dead = by_last_pass.first()) {
        const auto t = static_cast<int>(dead->second);
        by_last_pass.erase(*dead);
        free_list.release(offsets_[t], offsets_[t] + padded(temporaries[t]));
        live_bytes -= padded(temporaries[t]);
        --live_count;
      }
      by_last_pass.insert({next.last_pass, offsets_.push_back(free_list.allocate(padded(next)))});
      bytes_ = max(bytes_, offsets_.back() + next.bytes);
      live_bytes += padded(next);
      crowding.peak_bytes = max(crowding.peak_bytes, live_bytes);
      crowding.pairs += live_count++;
    }
    return crowding;
  }

  /// Gives each temporary in turn the lowest offset that is free during its life, and raises the priority of those that
  /// end beyond `goal`. Keeps the result if it is smaller.
  [[gnu::cold]] void place_by_priority(const Temporaries& temporaries, InlineVector<std::int64_t, 16>& priorities,
                                       std::int64_t goal) {
    OrderedSet queue;
    for (int t = 0; t < temporaries.size(); ++t) queue.insert({-priorities[t], t});
    InlineVector<std::int64_t, 16> offsets = offsets_;
    IntervalIndex<int> placed;
    std::int64_t bytes = 0;
    for (auto next = queue.first(); next; next = queue.after(*next)) {
      const auto t = static_cast<int>(next->second);
      const ByteRange life{temporaries[t].first_pass, temporaries[t].last_pass + std::int64_t{1}};
      OrderedSet taken;
      placed.for_each(life, [&](int other) { taken.insert({offsets[other], padded(temporaries[other])}); });
      std::int64_t start = 0;
      for (auto block = taken.first(); block && block->first < start + temporaries[t].bytes;
           block = taken.after(*block))
        start = max(start, block->first + block->second);
      offsets[t] = start;
      if (start + temporaries[t].bytes > goal) priorities[t] += priorities[t] / 3 + 1;
      placed.insert(life, t);
      bytes = max(bytes, start + temporaries[t].bytes);
    }
    if (bytes >= bytes_) return;
    bytes_ = bytes;
    offsets_ = offsets;
  }

  InlineVector<std::int64_t, 16> offsets_;
  std::int64_t bytes_ = 0;
};

}  // namespace tensorkit::detail
