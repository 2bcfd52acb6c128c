#pragma once

// Evaluation with side effects: each updated tensor becomes one more output of the plan. Only an expression that holds
// an Update names this code, so that other programs do not compile it.

#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>
#include <utility>
#include <vector>

#include <tensorkit/core/hash.hpp>
#include <tensorkit/ir/stage.hpp>
#include <tensorkit/ir/update.hpp>
#include <tensorkit/plan/graph.hpp>
#include <tensorkit/tensor/run.hpp>

namespace tensorkit::detail {

template <class B>
class UpdatingEvaluation {
 public:
  static void run(const char* op, const void* backend, const Request* requests, int count, PassRunner run_pass,
                  const UpdateList& updates) {
    std::map<std::uint64_t, const Update*> in_order;
    for (const std::shared_ptr<const Update>* update : updates) in_order.emplace((*update)->order, update->get());
    std::vector<Chain> chains;
    IndexTable by_address;
    Fingerprints known;
    for (const auto& entry : in_order) {
      const Update* const update = entry.second;
      const auto has_its_target = [&](int c) {
        const Update& first = *chains[static_cast<std::size_t>(c)].first;
        return first.shape == update->shape && static_cast<const Access&>(first.target) == update->target;
      };
      const auto address = static_cast<Hash>(update->target.origin);
      if (const int c = by_address.find(address, has_its_target); c != IndexTable::absent) {
        extend(chains[static_cast<std::size_t>(c)], *update, known);
      } else {
        by_address.insert(address, static_cast<int>(chains.size()));
        chains.push_back({update, update->new_values, {}});
      }
    }

    const Param no_params{};
    std::vector<Request> all(requests, requests + count);
    for (const Chain& chain : chains) {
      const Update& first = *chain.first;
      first.target.storage()->note_use();
      all.push_back({first.store, &first.shape, &chain.values, &no_params, first.target, first.copier,
                     &write_log_of(*first.target.storage())});
    }
    run_plan(op, *static_cast<const B*>(backend), all.data(), static_cast<int>(all.size()), run_pass);
  }

 private:
  /// The updates of one tensor, as by a layer that is applied to several batches, and its values after them all.
  struct Chain {
    const Update* first;
    Binding values;
    std::map<std::uint64_t, const Update*> by_fingerprint;
  };

  static void extend(Chain& chain, const Update& update, Fingerprints& known) {
    const auto is_new = [&](const Update& made) {
      return chain.by_fingerprint.emplace(made.fingerprint(made.new_values, made.shape, known), &made).second;
    };
    // Most tensors have one update, and need no fingerprint.
    if (chain.by_fingerprint.empty()) is_new(*chain.first);
    if (!is_new(update)) return;
    auto next = copy_of(*update.new_values.stage());
    next->slots[0] = chain.values;
    chain.values = bind_result(std::move(next), update.shape);
  }
};

}  // namespace tensorkit::detail
