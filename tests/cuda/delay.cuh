#pragma once

// Holds a stream back, so that a test can act while work is still queued on it.

#include <cstdint>

#include "support/cuda_tools.cuh"
#include "support/testing.hpp"

namespace testing::streams {

inline constexpr std::int64_t count = 1 << 20;
inline constexpr float total = count;

__device__ inline std::uint64_t nanoseconds() {
  std::uint64_t now = 0;
  asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now));
  return now;
}

/// A template, since a kernel cannot be inline.
template <int = 0>
__global__ void hold(const volatile int* released, std::uint64_t limit) {
  const std::uint64_t start = nanoseconds();
  while (*released == 0 && nanoseconds() - start < limit) {
  }
}

/// Holds back a stream until it is released, or its time is up. A wait that should not happen therefore fails a check
/// rather than hanging.
class Delay {
 public:
  explicit Delay(const Stream& stream, std::uint64_t milliseconds = 5000) : stream_(stream) {
    *flag() = 0;
    hold<><<<1, 1, 0, stream>>>(flag(), milliseconds * 1'000'000);
    require_success(cudaGetLastError());
  }
  Delay(const Delay&) = delete;
  Delay& operator=(const Delay&) = delete;
  ~Delay() {
    release();
    cudaStreamSynchronize(stream_);
  }

  static void release() { *flag() = 1; }

 private:
  static volatile int* flag() {
    static void* const memory = [] {
      void* allocated = nullptr;
      require_success(cudaHostAlloc(&allocated, sizeof(int), cudaHostAllocMapped));
      return allocated;
    }();
    return static_cast<volatile int*>(memory);
  }

  const Stream& stream_;
};

/// `count` copies of `value`, ready on every stream. Loading a kernel can wait for the whole device, so this also runs
/// those that the tests queue behind a Delay.
inline Tensor<float> ready(float value) {
  const auto x = tk::full<float>({count}, value, backend);
  x.assign(value);
  tk::eval(tk::sum(x)).assign(tk::sum(x));
  tk::synchronize(backend);
  return x;
}

}  // namespace testing::streams
