// The list kernel and its encoder, with the kernel's own code run on the host.

#include <catch2/catch_test_macros.hpp>

#include "support/emulated_gpu.hpp"
#include "support/list_cases.hpp"

namespace list_kernel_test {

TEST_CASE("the list kernel takes many entries in a few launches", "[list_kernel]") {
  testing::emulated_profile = testing::small_gpu;
  testing::emulated_list_launches = 0;
  testing::lists::check_optimizer<testing::EmulatedGpu>(190);
  CHECK(testing::emulated_list_launches >= 3);
  CHECK(testing::emulated_list_launches <= 20);
}

TEST_CASE("the list kernel runs the reductions of all entries before their readers", "[list_kernel]") {
  testing::emulated_profile = testing::small_gpu;
  testing::emulated_list_launches = 0;
  testing::lists::check_own_reductions<testing::EmulatedGpu>(40);
  CHECK(testing::emulated_list_launches >= 3);
  CHECK(testing::emulated_list_launches <= 8);
}

}  // namespace list_kernel_test
