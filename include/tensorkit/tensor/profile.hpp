#pragma once

// Where a profiler, such as that of nvtx.hpp, learns of evaluations. Without one, this costs a load and a branch.

#include <atomic>
#include <typeinfo>

namespace tensorkit::detail {

struct Pass;

struct Profiler {
  /// `operand_types` is a mangled name. Pointwise ops exist only in types, so it is the one record of them.
  void (*begin_call)(const char* op, const char* operand_types);
  void (*begin_pass)(const Pass& pass);
  void (*end)();
};

inline std::atomic<const Profiler*> active_profiler{nullptr};

template <class T>
const char* mangled_name() {
#if defined(__cpp_rtti)
  return typeid(T).name();
#else
  return "";
#endif
}

/// Spans one evaluation, or one of its passes.
class ProfiledRange {
 public:
  ProfiledRange(const char* op, const char* (*operand_types)()) {
    if (profiler_) profiler_->begin_call(op, operand_types());
  }
  explicit ProfiledRange(const Pass& pass) {
    if (profiler_) profiler_->begin_pass(pass);
  }
  ProfiledRange(const ProfiledRange&) = delete;
  ProfiledRange& operator=(const ProfiledRange&) = delete;
  ~ProfiledRange() {
    if (profiler_) profiler_->end();
  }

 private:
  // Read once, so that ranges stay paired when another thread switches it.
  const Profiler* profiler_ = active_profiler.load(std::memory_order_relaxed);
};

}  // namespace tensorkit::detail
