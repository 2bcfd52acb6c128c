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
  struct Task {
    const Instances* instances;
    std::int64_t first;
    std::int64_t last;
  };
  const auto run_task = [&](const Task& task) {
    Pass pass = *task.instances->pass;
    for (std::int64_t i = task.first; i < task.last; ++i) {
      task.instances->locate(pass, i);
      run(pass);
    }
  };
  InlineVector<Task, 32> small_tasks;
  std::int64_t elements = 0;
  for (const Instances& instances : passes) {
    const std::int64_t each = instances.pass->numel();
    if (each >= tuning::min_parallel_elements) {
      run_task({&instances, 0, instances.count});
      continue;
    }
    elements += each * instances.count;
    const std::int64_t step = divide_up(tuning::min_parallel_elements, max(each, 256));
    for (std::int64_t i = 0; i < instances.count; i += step) {
      small_tasks.push_back({&instances, i, min(i + step, instances.count)});
    }
  }
  std::exception_ptr error;
  std::atomic<bool> failed = false;
  for_each_task(small_tasks.size(), elements, [&](std::int64_t t) {
    try {
      run_task(small_tasks[static_cast<int>(t)]);
    } catch (...) {
      if (!failed.exchange(true)) error = std::current_exception();
    }
  });
  if (error) std::rethrow_exception(error);
}

}  // namespace tensorkit::detail::cpu
