#pragma once

// Turns the bad indices and values that kernels find into exceptions on the host.
//
// A kernel cannot throw, and a trap would destroy the context. So it writes a report to mapped host memory, and the
// next wait on its stream throws that report. Another stream may meanwhile read the wrong result. Each tensor therefore
// carries a list of the unsettled checks that its values depend on (its suspects), and a stream that uses the tensor
// inherits them, so that a wait on that stream throws too.

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>
#include <mutex>
#include <new>
#include <tuple>
#include <utility>
#include <vector>

#include <cuda_runtime.h>
#include <pthread.h>

#include <tensorkit/backend/cuda/runtime/capture.cuh>
#include <tensorkit/backend/cuda/runtime/runtime.cuh>
#include <tensorkit/backend/cuda/runtime/stream.cuh>
#include <tensorkit/ir/reindex.hpp>

namespace tensorkit::detail::cuda {

struct FaultSource;

/// The checks that a stream made between two of its waits, or those of a graph.
struct Suspect {
  std::shared_ptr<FaultSource> source;
  std::uint64_t waits;

  bool operator==(const Suspect&) const = default;
};

/// The origin of a report: a stream, or the part of a graph that was captured on one stream.
struct FaultSource {
  /// The record that kernels write to, or null before the first check. It is in host memory, so reading it needs no
  /// wait.
  Fault* record = nullptr;
  /// Two copies of a report that was taken from the record: one for the stream itself, and one for other streams.
  Fault for_owner;
  Fault for_readers;
  pthread_t launcher{};
  /// A wait on the stream settles all its checks so far. Those of a graph run again with each replay.
  std::uint64_t waits = 0;
  bool has_unsettled_checks = false;
  /// Other sources, whose results the stream has used since its last wait.
  std::vector<Suspect> inherited;
  /// The latest guard under which the stream wrote a tensor after a check.
  std::shared_ptr<StreamUse> last_use;
  std::shared_ptr<CapturedGraph> graph;
  std::shared_ptr<const StreamIdentity> captured_on;

  bool has_report() {
    volatile Fault* const shared = record;
    if (shared && shared->code != 0) {
      for_owner = for_readers = {shared->culprit, shared->code};
      shared->code = 0;
    }
    return for_owner.code != 0;
  }

  bool is_spent_graph() { return graph && !graph->can_run() && !has_report(); }

  Fault take_as_owner() {
    has_report();
    for_readers = {};
    return std::exchange(for_owner, {});
  }

  /// Takes the report for another stream. If a different thread queued the failed work, that thread keeps its own copy,
  /// or it would go on to read a wrong result.
  Fault take_as_reader() {
    has_report();
    return launcher == pthread_self() ? take_as_owner() : std::exchange(for_readers, {});
  }
};

/// The checks that a tensor's values depend on. The table's mutex guards them.
struct Suspects {
  std::vector<Suspect> list;
  std::atomic<bool> is_empty = true;
};

class FaultTable {
 public:
  [[gnu::visibility("default"), gnu::abi_tag("v2")]] static FaultTable& instance() {
    static auto* const table = new FaultTable;
    return *table;
  }

  /// Returns the record for a kernel that is about to be launched on the current stream.
  Fault* for_current_stream(int device) {
    const Key key = current_key(device);
    const std::lock_guard lock(mutex_);
    FaultSource& source = find_or_add(key);
    if (!source.record) source.record = new_record();
    source.launcher = pthread_self();
    source.has_unsettled_checks = true;
    is_used_.store(true, std::memory_order_relaxed);
    return source.record;
  }

  /// Makes the current stream, which is about to use a tensor, inherit that tensor's suspects.
  void inherit(int device, Suspects& of_tensor) {
    if (of_tensor.is_empty.load(std::memory_order_relaxed)) return;
    const Key key = current_key(device);
    const std::lock_guard lock(mutex_);
    drop_settled(of_tensor.list);
    of_tensor.is_empty.store(of_tensor.list.empty(), std::memory_order_relaxed);
    if (of_tensor.list.empty()) return;
    FaultSource& current = find_or_add(key);
    for (const Suspect& suspect : of_tensor.list) {
      if (suspect.source.get() != &current) add(current.inherited, suspect);
    }
    drop_settled(current.inherited);
  }

  /// Adds the current stream's suspects to a tensor that it writes, since the values may depend on anything that the
  /// stream has done since its last wait.
  void pass_on(int device, Suspects& of_tensor) {
    if (!is_used_.load(std::memory_order_relaxed)) return;
    const Key key = current_key(device);
    const std::lock_guard lock(mutex_);
    const auto found = sources_.find(key);
    if (found == sources_.end()) return;
    FaultSource& current = *found->second;
    if (current.has_unsettled_checks) {
      add(of_tensor.list, {found->second, current.waits});
      if (!current.graph) current.last_use = current_use(device);
    }
    for (const Suspect& suspect : current.inherited) add(of_tensor.list, suspect);
    of_tensor.is_empty.store(of_tensor.list.empty(), std::memory_order_relaxed);
  }

  /// Throws one of the reports that are due to the current stream, if any, and discards the rest.
  void throw_pending(int device, bool has_waited) {
    if (!is_used_.load(std::memory_order_relaxed) || is_current_stream_capturing(device)) return;
    const Key key = current_key(device);
    const std::lock_guard lock(mutex_);
    Fault first;
    const auto collect = [&](const Fault& report) { first = first.code == 0 ? report : first; };
    if (const auto found = sources_.find(key); found != sources_.end()) {
      FaultSource& current = *found->second;
      drop_settled(current.inherited);
      for (const Suspect& suspect : current.inherited) collect(suspect.source->take_as_reader());
      collect(current.take_as_owner());
      if (has_waited) {
        ++current.waits;
        current.has_unsettled_checks = false;
        current.inherited.clear();
        current.last_use = nullptr;
      }
    }
    const auto end = sources_.upper_bound({device, key.handle, true, ~0ULL});
    for (auto graph = sources_.lower_bound({device, key.handle, true, 0}); graph != end; ++graph) {
      if (graph->second->captured_on->may_have_id(key.id)) collect(graph->second->take_as_owner());
    }
    first.throw_if_set();
  }

 private:
  struct Key {
    int device;
    std::uintptr_t handle;
    bool is_graph;
    /// The capture's id or the stream's. A new stream may get a destroyed one's handle, but never its id.
    unsigned long long id;

    bool operator<(const Key& other) const {
      return std::tie(device, handle, is_graph, id) < std::tie(other.device, other.handle, other.is_graph, other.id);
    }
  };

  [[gnu::noinline]] static Key current_key(int device) {
    const bool is_graph = is_current_stream_capturing(device);
    return {device, reinterpret_cast<std::uintptr_t>(current_stream()), is_graph,
            is_graph ? CapturedGraph::current(device)->id() : current_use(device)->id()};
  }

  [[gnu::noinline]] static void add(std::vector<Suspect>& suspects, const Suspect& suspect) {
    if (!is_among(suspect, suspects)) suspects.push_back(suspect);
  }

  [[gnu::noinline]] static void drop_settled(std::vector<Suspect>& suspects) {
    const bool is_long = suspects.size() >= 8;  // only then is it worth asking whether their work has finished
    drop_if(suspects, [&](const Suspect& suspect) {
      FaultSource& source = *suspect.source;
      return suspect.waits != source.waits || source.is_spent_graph() ||
             (is_long && source.last_use && source.last_use->is_finished() && !source.has_report());
    });
  }

  [[gnu::noinline]] FaultSource& find_or_add(const Key& key) {
    if (const auto found = sources_.find(key); found != sources_.end()) return *found->second;
    const auto source = std::make_shared<FaultSource>();
    if (key.is_graph) {
      std::erase_if(sources_, [](const auto& entry) {
        if (!entry.second->is_spent_graph()) return false;
        entry.second->inherited.clear();  // or each graph would keep the one before it
        return true;
      });
      source->graph = CapturedGraph::current(key.device);
      source->captured_on = current_guard()->identity_on(key.device);
    }
    return *(sources_[key] = source);
  }

  /// Returns a new record. Records are never reused, because the kernels of a destroyed stream may still run.
  Fault* new_record() {
    constexpr std::size_t per_page = 256;
    if (records_ % per_page == 0) {
      const OutsideCapture outside;
      check(cudaHostAlloc(&page_, per_page * sizeof(Fault), cudaHostAllocMapped | cudaHostAllocPortable),
            "allocating pinned memory");
    }
    return new (page_ + records_++ % per_page) Fault;
  }

  /// Whether any kernel has made a check. A program that makes none pays only for reading this flag.
  std::atomic<bool> is_used_ = false;
  std::mutex mutex_;
  std::map<Key, std::shared_ptr<FaultSource>> sources_;
  Fault* page_ = nullptr;
  std::size_t records_ = 0;
};

}  // namespace tensorkit::detail::cuda
