#pragma once

// Runs the instances of passes over a list of tensors. A large one has all the threads in its turn. The small ones,
// which would each run on one thread, are divided among the threads.

#include <atomic>
#include <cstdint>
#include <exception>
#include <span>

#include <tensorkit/backend/cpu/tasks.hpp>
#include <tensorkit/backend/cpu/tuning.hpp>
#include <tensorkit/core/inline_vector.hpp>
#include <tensorkit/plan/instances.hpp>

namespace tensorkit::detail::cpu {

/// `run(pass)` runs one instance.
template <class Run>
void run_instances(std::span<const Instances> passes, const Run& run) {
  InlineVector<Instances, 32> tasks;
  std::int64_t elements = 0;
  for (const Instances& instances : passes) {
    const std::int64_t each = instances.pass->numel();
    if (each >= tuning::min_parallel_elements) {
      instances.for_each(run);
      continue;
    }
    elements += each * instances.count;
    const std::int64_t step = divide_up(tuning::min_parallel_elements, max(each, 256));
    for (std::int64_t i = 0; i < instances.count; i += step) {
      tasks.push_back({instances.pass, min(step, instances.count - i), instances.origins_of(i)});
    }
  }
  std::exception_ptr error;
  std::atomic<bool> failed = false;
  for_each_task(tasks.size(), elements, [&](std::int64_t t) {
    try {
      tasks[static_cast<int>(t)].for_each(run);
    } catch (...) {
      if (!failed.exchange(true)) error = std::current_exception();
    }
  });
  if (error) std::rethrow_exception(error);
}

}  // namespace tensorkit::detail::cpu
