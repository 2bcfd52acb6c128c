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
#pragma omp parallel for if (count > 1 && elements >= tuning::min_parallel_elements)
#endif
  for (std::int64_t t = 0; t < count; ++t) task(t);
}

}  // namespace tensorkit::detail::cpu
