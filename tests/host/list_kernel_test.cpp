// The list kernel and its encoder, with the kernel's own code run on the host.

#include <catch2/catch_test_macros.hpp>

#include "support/emulated_gpu.hpp"
#include "support/list_cases.hpp"

namespace list_kernel_test {

/// The launches of the list kernel that `check(repeats)` makes.
int launches_of(void (*check)(int), int repeats) {
  testing::emulated_profile = testing::small_gpu;
  testing::emulated_list_launches = 0;
  testing::emulates_all_fusion = true;
  check(repeats);
  testing::emulates_all_fusion = false;
  return testing::emulated_list_launches;
}

TEST_CASE("the list kernel takes many entries in a few launches", "[list_kernel]") {
  const int launches = launches_of(&testing::lists::check_optimizer<testing::EmulatedGpu>, 190);
  CHECK((launches >= 6 && launches <= 20));
}

TEST_CASE("the list kernel runs the reductions of all entries before their readers", "[list_kernel]") {
  CHECK(launches_of(&testing::lists::check_own_reductions<testing::EmulatedGpu>, 40) == 3);
}

}  // namespace list_kernel_test
