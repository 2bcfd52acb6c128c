#pragma once

// NVTX ranges round evaluations, for Nsight Systems and Nsight Compute. Needs NVTX 3, a part of the CUDA toolkit.

#include <atomic>

#include <nvtx3/nvToolsExt.h>

#include <tensorkit/io/range_names.hpp>
#include <tensorkit/tensor/profile.hpp>

namespace tensorkit {
namespace detail {

inline constexpr Profiler nvtx_profiler{
    .begin_call = [](const char* op, const char* types) { nvtxRangePushA(name_of_call(op, types).c_str()); },
    .begin_pass = [](const Pass& pass) { nvtxRangePushA(name_of_pass(pass).c_str()); },
    .end = [] { nvtxRangePop(); }};

}  // namespace detail

/// Switches ranges on or off for every thread, also in files that do not include this header. Each evaluation gets one
/// that names its ops, and within it each planned pass gets another.
inline void enable_nvtx(bool on = true) {
  detail::active_profiler.store(on ? &detail::nvtx_profiler : nullptr, std::memory_order_relaxed);
}

}  // namespace tensorkit
