#pragma once

// Which parts of an allocation tensorkit has written, and when. An expression notes the version of each tensor as it is
// built, and its evaluation asks whether a later write touched what it reads.

#include <atomic>
#include <cstdint>
#include <mutex>

#include <pthread.h>

#include <tensorkit/core/access.hpp>
#include <tensorkit/core/interval_index.hpp>
#include <tensorkit/core/partial_writes.hpp>
#include <tensorkit/core/shape.hpp>

namespace tensorkit::detail {

/// Several threads may write different parts of one allocation at once.
class WriteLog {
 public:
  WriteLog() = default;
  WriteLog(const WriteLog&) = delete;
  WriteLog& operator=(const WriteLog&) = delete;
  ~WriteLog() {
    if (partial_ || is_exposed()) release();
  }

  /// Called before the first tensor of the allocation is handed out.
  void cover(ByteRange bytes) { bytes_ = bytes; }

  /// The version for a new reader. If it is the only one, no earlier write can matter again.
  Version observe(bool is_only_reader) {
    const Version now = version_.load(relaxed);
    if (is_only_reader) oldest_reader_.store(now, relaxed);
    return now;
  }

  /// Whether a write after version `since` touched the view.
  bool has_changed(Version since, const Access& view, const Shape& shape) {
    return since < version_.load(relaxed) && touches(since, view, shape);
  }

  /// Logs a write to a view that does not overlap itself, here and in each other log of the same memory.
  [[gnu::noinline]] void record(const Access& view, const Shape& shape) {
    const std::int64_t bytes = shape.numel() * view.size;
    if (bytes == 0) return;
    bytes == bytes_.size() ? record_whole() : record_part(view, shape);
    if (has_aliases()) record_in_aliases(view, shape);
  }

  /// The same for contiguous bytes.
  [[gnu::noinline]] void record(ByteRange bytes) {
    if (has_aliases()) return record(view_of(bytes), {bytes.size()});
    bytes.size() == bytes_.size() ? record_whole() : record_part(bytes);
  }

  /// Whether `from_blob` has made another allocation of some of the same memory.
  bool has_aliases() const { return has_aliases_.load(relaxed); }

  /// The memory's address is known outside tensorkit, so `from_blob` may make tensors of it that have another log.
  void expose() {
    if (!is_exposed()) enter(exposed_logs());
  }

 private:
  static constexpr std::memory_order relaxed = std::memory_order_relaxed;

  struct ExposedLogs {
    std::mutex mutex;
    IntervalIndex<WriteLog*> logs;
  };

  /// Exported, so that shared libraries which hide their symbols still share it. Never destroyed, since static tensors
  /// may outlive any other object.
  [[gnu::visibility("default"), gnu::abi_tag("v1")]] static ExposedLogs& exposed_logs() {
    static auto* const logs = [] {
      // A child of `fork` must not inherit the lock from a thread that it does not have.
      const auto unlock = [] { exposed_logs().mutex.unlock(); };
      auto* const made = new ExposedLogs;
      pthread_atfork([] { exposed_logs().mutex.lock(); }, unlock, unlock);
      return made;
    }();
    return *logs;
  }

  bool is_exposed() const { return index_.load(relaxed) != nullptr; }

  /// No other thread can be writing the allocation, so this needs no lock.
  void record_whole() {
    const Version version = version_.load(relaxed) + 1;
    written_whole_.store(version, relaxed);
    version_.store(version, relaxed);
  }

  template <class... Part>
  [[gnu::noinline]] void record_part(const Part&... part) {
    const std::lock_guard lock(mutex_);
    const Version before = version_.load(relaxed);
    if (!partial_) partial_ = new PartialWrites;
    partial_->add(part..., before + 1, oldest_reader_.load(relaxed) == before);
    version_.store(before + 1, relaxed);
  }

  [[gnu::cold]] void record_in_aliases(const Access& view, const Shape& shape) {
    ExposedLogs& index = *index_.load(relaxed);
    const std::lock_guard lock(index.mutex);
    index.logs.for_each(bytes_spanned(view, shape), [&](WriteLog* other) {
      if (other != this) other->record_part(view, shape);
    });
  }

  [[gnu::cold]] bool touches(Version since, const Access& view, const Shape& shape) {
    if (shape.numel() == 0) return false;
    if (since < written_whole_.load(relaxed)) return true;
    const std::lock_guard lock(mutex_);
    return partial_ && partial_->touch(since, view, shape);
  }

  [[gnu::noinline]] void enter(ExposedLogs& index) {
    const std::lock_guard lock(index.mutex);
    if (is_exposed() || bytes_.size() == 0) return;
    index.logs.for_each(bytes_, [&](WriteLog* other) { has_aliases_ = other->has_aliases_ = true; });
    place_ = index.logs.insert(bytes_, this);
    index_.store(&index, relaxed);  // only now, since inserting may throw
  }

  [[gnu::noinline]] void release() {
    if (ExposedLogs* const index = index_.load(relaxed)) {
      const std::lock_guard lock(index->mutex);
      index->logs.erase(place_);
    }
    delete partial_;
  }

  std::atomic<Version> version_{0};
  std::atomic<Version> oldest_reader_{0};
  std::atomic<Version> written_whole_{0};
  std::atomic<bool> has_aliases_{false};
  ByteRange bytes_;
  std::mutex mutex_;
  PartialWrites* partial_ = nullptr;
  std::atomic<ExposedLogs*> index_{nullptr};
  IntervalIndex<WriteLog*>::Place place_;
};

}  // namespace tensorkit::detail
