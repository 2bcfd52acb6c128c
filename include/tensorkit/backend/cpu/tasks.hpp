#pragma once

#include <cstdint>

#include <tensorkit/backend/cpu/tuning.hpp>

namespace tensorkit::detail::cpu {

/// Calls `task(t)` for each t below `count`, on several threads if there are enough `elements`. It must not throw.
template <class Task>
void for_each_task(std::int64_t count, [[maybe_unused]] std::int64_t elements, const Task& task) {
#if defined(_OPENMP)
#pragma omp parallel for if (count > 1 && elements >= tuning::min_parallel_elements)
#endif
  for (std::int64_t t = 0; t < count; ++t) task(t);
}

}  // namespace tensorkit::detail::cpu
