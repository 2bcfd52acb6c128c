#pragma once

// Turns the side effects that an evaluation holds into further outputs of its plan.

#include <algorithm>
#include <cstdint>
#include <memory>
#include <utility>
#include <vector>

#include <tensorkit/expr/stage.hpp>
#include <tensorkit/expr/update.hpp>
#include <tensorkit/plan/graph.hpp>

namespace tensorkit::detail {

/// The caller's requests, and one more for each tensor that is updated.
class UpdatedRequests {
 public:
  [[gnu::cold]] UpdatedRequests(const Request* requests, int count, std::vector<std::shared_ptr<const Update>> updates)
      : requests_(requests, requests + count) {
    std::sort(updates.begin(), updates.end(), [](const auto& a, const auto& b) { return a->order < b->order; });
    for (const auto& update : updates) add(*update);
    for (const Chain& chain : chains_) {
      const Update& first = *chain.first;
      first.target.storage()->note_use();
      requests_.push_back({first.store, &first.shape, &chain.values, &no_words, first.target, first.copier,
                           &write_log_of(*first.target.storage())});
    }
  }

  const Request* data() const { return requests_.data(); }
  int size() const { return static_cast<int>(requests_.size()); }

 private:
  static constexpr Word no_words{};

  /// The updates of one tensor, as by a layer that is applied to several batches, and its values after them all.
  struct Chain {
    const Update* first;
    std::vector<std::uint64_t> fingerprints;
    Binding values;
  };

  static std::uint64_t fingerprint_of(const Update& update) {
    return update.fingerprint(update.new_values, update.shape);
  }

  [[gnu::cold]] void add(const Update& update) {
    for (Chain& chain : chains_) {
      const Update& first = *chain.first;
      if (first.shape == update.shape && static_cast<const Access&>(first.target) == update.target) {
        return extend(chain, update);
      }
    }
    chains_.push_back({&update, {}, update.new_values});
  }

  [[gnu::cold]] static void extend(Chain& chain, const Update& update) {
    // Most tensors have one update, and need no fingerprint.
    if (chain.fingerprints.empty()) chain.fingerprints.push_back(fingerprint_of(*chain.first));
    const std::uint64_t fingerprint = fingerprint_of(update);
    if (std::count(chain.fingerprints.begin(), chain.fingerprints.end(), fingerprint) > 0) return;
    chain.fingerprints.push_back(fingerprint);
    auto next = std::make_shared<StageNode>(*update.new_values.stage());
    next->slots[0] = chain.values;
    chain.values = bind_result(std::move(next), update.shape);
  }

  std::vector<Chain> chains_;
  std::vector<Request> requests_;
};

}  // namespace tensorkit::detail
