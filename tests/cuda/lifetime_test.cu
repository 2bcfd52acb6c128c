// Memory over the life of a process.

#include <cstdint>

#include "support/cuda_tools.cuh"
#include "support/testing.hpp"

namespace lifetime_test {

using namespace testing;

// Constructed before the CUDA runtime starts, and so destroyed after it has ended. A fault then is the program's
// status.
Tensor<float> on_device;
tk::Tensor<float> pinned;

TEST_CASE("static tensors may outlive the CUDA runtime", "[lifetime]") {
  const Stream stream;
  const tk::StreamGuard guard{stream};
  pinned = tk::ones<float>({1000}, tk::Cpu{.pinned = true});
  on_device = pinned.to(backend);
  CHECK(tk::sum(on_device).item() == 1000);
}

TEST_CASE("a million small evaluations take no more device memory than the first few", "[lifetime]") {
  const auto one = make<float>(Values(6, 1), {2, 3}), counter = make<float>(Values(6), {2, 3});
  const auto evaluate = [&](unsigned count) {
    for (unsigned i = 0; i < count; ++i) {
      counter.assign(tk::eval(counter + one));
      if (i % 16 == 0) counter.assign(counter.flip(1));  // through a temporary
    }
    tk::synchronize(backend);
    std::uint64_t bytes = 0;
    require_success(
        cudaMemPoolGetAttribute(tk::detail::cuda::device_state(0).pool, cudaMemPoolAttrUsedMemCurrent, &bytes));
    return bytes;
  };
  const std::uint64_t settled = evaluate(100);
  CHECK(evaluate(case_count(500'000)) <= settled);
  check_equal(counter, Values(6, 100 + case_count(500'000)));
}

}  // namespace lifetime_test
