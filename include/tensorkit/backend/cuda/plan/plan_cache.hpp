#pragma once

// Planning a launch takes longer than a small kernel runs. So a plan holds everything but a pass's addresses and
// scalars, and is kept in a direct-mapped cache whose key is all that it depends on.

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <initializer_list>
#include <memory>
#include <mutex>
#include <utility>

#include <tensorkit/backend/cuda/plan/tuning.hpp>
#include <tensorkit/core/inline_vector.hpp>
#include <tensorkit/ir/stage_table.hpp>

namespace tensorkit::detail::cuda {

class PlanKey {
 public:
  /// `stages` identifies the kernel.
  PlanKey(const StageTable& stages, const DeviceProfile& gpu) {
    add({reinterpret_cast<std::intptr_t>(stages.infos), static_cast<std::int64_t>(gpu.key()), gpu.has_bulk_copies,
         static_cast<std::int64_t>(gpu.preference)});
  }

  void add(std::initializer_list<std::int64_t> parts) {
    for (const std::int64_t part : parts) parts_.push_back(part);
  }

  /// Returns the plan for this key, which `make()` allocates if it is not in the cache.
  template <class Plan, class Make>
  std::shared_ptr<const Plan> find(const Make& make) const {
    struct Entry {
      InlineVector<std::int64_t, 1> key;
      std::shared_ptr<const Plan> plan;
    };
    struct Cache {
      std::mutex mutex;
      Entry entries[tuning::cached_launches];
    };
    // The cache is never destroyed, because the destructors of static objects may still evaluate expressions.
    static auto* const cache = new Cache;
    std::uint64_t hash = 0;
    for (const std::int64_t part : parts_)
      hash = (hash + static_cast<std::uint64_t>(part)) * 0x9e3779b97f4a7c15U + (hash >> 32);
    const auto size = static_cast<std::size_t>(parts_.size());
    const std::lock_guard lock(cache->mutex);
    Entry& entry = cache->entries[(hash >> 32) % tuning::cached_launches];
    if (entry.key.size() != parts_.size() ||
        std::memcmp(entry.key.begin(), parts_.begin(), sizeof(std::int64_t) * size) != 0) {
      std::shared_ptr<const Plan> plan(make());
      // The key is set last, so that an entry matches nothing if there is no memory for that.
      entry.key.truncate(0);
      entry.plan = std::move(plan);
      entry.key.append(parts_.begin(), parts_.end());
    }
    return entry.plan;
  }

 private:
  InlineVector<std::int64_t, 192> parts_;
};

}  // namespace tensorkit::detail::cuda
