#pragma once

// The CPU's threads, which are OpenMP's. Whatever starts a parallel region includes this file.

#include <cstdint>

#if defined(_OPENMP)
#include <omp.h>
#include <pthread.h>
#endif

#include <tensorkit/backend/cpu/tuning.hpp>

namespace tensorkit::detail::cpu {

#if defined(_OPENMP)
inline void stop_idle_threads() { omp_pause_resource_all(omp_pause_soft); }

/// The child of a fork has none of its parent's threads, but GCC's OpenMP would wait for them. So they are stopped
/// before each fork, and both processes start new ones when they need them.
inline const bool survives_fork = pthread_atfork(&stop_idle_threads, nullptr, nullptr) == 0;
#endif

/// Calls `task(t)` for each t below `count`, on several threads if there are enough `elements`. It must not throw.
template <class Task>
void for_each_task(std::int64_t count, [[maybe_unused]] std::int64_t elements, const Task& task) {
#if defined(_OPENMP)
  // Even a parallel region of one thread takes a good part of a microsecond.
  if (count > 1 && elements >= tuning::min_parallel_elements) {
#pragma omp parallel for
    for (std::int64_t t = 0; t < count; ++t) task(t);
    return;
  }
#endif
  for (std::int64_t t = 0; t < count; ++t) task(t);
}

/// Calls `visit(i)` for each i below `count`, where each call is little work.
template <class Visit>
void for_each_index(std::int64_t count, const Visit& visit) {
  for_each_task((count + tuning::tile_elements - 1) / tuning::tile_elements, count, [&](std::int64_t task) {
    const Visit own = visit;  // What it writes cannot alias a local copy.
    const std::int64_t stop = (task + 1) * tuning::tile_elements;
    for (std::int64_t i = task * tuning::tile_elements; i < stop && i < count; ++i) own(i);
  });
}

}  // namespace tensorkit::detail::cpu
