#pragma once

// Lets an op that returns a new tensor run in place when its result is assigned straight back to its input, as in
// `x.assign(index_add(x, ...))`.
//
// The op cannot see where its result goes. So it checks its arguments, allocates the result, and leaves the writing
// until the thread next uses any tensor, or until the caller's statement ends. Nothing that tensorkit does can
// therefore change the operands first, and a named result is complete before the next statement.

#include <atomic>
#include <memory>
#include <mutex>

#include <tensorkit/core/access.hpp>
#include <tensorkit/core/backend.hpp>
#include <tensorkit/core/shape.hpp>

namespace tensorkit::detail {

class Deferred;

/// As a default argument, this lives until the end of the caller's statement, and outlives a temporary result.
class StatementEnd {
 public:
  StatementEnd() = default;
  StatementEnd(const StatementEnd&) = delete;
  StatementEnd& operator=(const StatementEnd&) = delete;
  ~StatementEnd() { finish(); }

  /// The statement of this thread whose work is still to be done, or null. Exported, so that shared libraries which
  /// hide their symbols still share it.
  [[gnu::visibility("default"), gnu::abi_tag("v1")]] static StatementEnd*& waiting() {
    thread_local StatementEnd* statement = nullptr;
    return statement;
  }

  void defer(const std::shared_ptr<Deferred>& work) {
    work_ = work;
    waiting() = this;
  }

  /// Does the work, if its tensor still exists.
  void finish() noexcept;

 private:
  std::weak_ptr<Deferred> work_;
};

/// The work that gives a new tensor its elements.
class Deferred {
 public:
  Deferred() = default;
  Deferred(const Deferred&) = delete;
  Deferred& operator=(const Deferred&) = delete;
  virtual ~Deferred() = default;

  /// Does the work, unless it has been done. Any thread may call it.
  [[gnu::cold, gnu::noinline]] void finish() {
    if (is_finished_.load(std::memory_order_acquire)) return;
    // The work uses tensors too, which must not start it again.
    if (StatementEnd* const statement = StatementEnd::waiting()) statement->finish();
    const std::lock_guard lock(mutex_);
    if (!is_finished_.load(std::memory_order_relaxed)) write_result();
    is_finished_.store(true, std::memory_order_release);
  }

  /// Finishes, and returns `data`. A loop over elements would be five times slower around a call that might write to
  /// anything, or throw. This one can pass for const, since what it writes is reached only through its result.
  template <class T>
  [[gnu::const, gnu::cold, gnu::noinline]] T* finish_for(T* data) noexcept {
    finish();
    return data;
  }

  /// Gives a view of `storage` the result's values by updating it, if it is the op's input. Returns whether it did.
  bool assign_in_place(const Storage& storage, const Access& view, const Shape& shape) {
    const std::lock_guard lock(mutex_);
    return !is_finished_.load(std::memory_order_relaxed) && update_input(storage, view, shape);
  }

 private:
  virtual void write_result() = 0;
  /// It must not ask a tensor whether it is defined, which would finish the work.
  virtual bool update_input(const Storage& storage, const Access& view, const Shape& shape) = 0;

  std::atomic<bool> is_finished_{false};
  std::mutex mutex_;
};

[[gnu::cold, gnu::noinline]] inline void StatementEnd::finish() noexcept {
  if (waiting() == this) waiting() = nullptr;
  try {
    if (const std::shared_ptr<Deferred> work = work_.lock()) work->finish();
  } catch (...) {  // NOLINT(bugprone-empty-catch): the result's next use tries again, and reports the error
  }
}

/// Called before any tensor is used. `own` is the work behind that tensor, or null.
[[gnu::noinline]] inline void finish_deferred(Deferred* own) {
  if (StatementEnd* const statement = StatementEnd::waiting()) statement->finish();
  if (own) own->finish();
}

}  // namespace tensorkit::detail
