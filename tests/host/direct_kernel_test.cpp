// The direct kernel and the window kernel, with their own code run on the host.

#include <catch2/catch_test_macros.hpp>

#include <tensorkit/tensorkit.hpp>

#include "support/direct_cases.hpp"
#include "support/emulated_gpu.hpp"

namespace tk = tensorkit;

namespace {

using testing::EmulatedGpu;
using tk::detail::cuda::DirectGrid;

/// Passes are fused as on a GPU, and all that the direct kernel can run go to it.
testing::Emulation direct_emulation(int multiprocessors, int max_cluster) {
  return testing::Emulation({.multiprocessors = multiprocessors,
                             .max_cluster = max_cluster,
                             .preference = tk::detail::cuda::DeviceProfile::Preference::direct_kernel},
                            true);
}

TEST_CASE("the direct kernel gives the results of plain loops", "[direct_kernel]") {
  const auto gpu = direct_emulation(1, 1);
  testing::rows::check_all_direct<tk::bfloat16, EmulatedGpu>({3, 8, 50, 64, 1001, 2056}, 36000);
  CHECK(gpu.has_run_direct([](const DirectGrid& grid) { return grid.fragments == 1001; }));
  CHECK(gpu.has_run_direct([](const DirectGrid& grid) { return grid.fragments == 2056 / 8; }));
  CHECK(gpu.has_run_direct([](const DirectGrid& grid) { return grid.log_team_size > 5 && grid.lines > 1; }));
  CHECK(gpu.has_run_direct([](const DirectGrid& grid) { return grid.part_fragments > 1 << grid.log_team_size; }));
  CHECK(gpu.has_run_direct([](const DirectGrid& grid) { return grid.parts > 1; }));
  CHECK(gpu.has_run_direct([](const DirectGrid& grid) { return grid.log_width > 0 && grid.log_team_size > 2; }));
}

TEST_CASE("the direct kernel divides long rows among a cluster", "[direct_kernel]") {
  const auto gpu = direct_emulation(132, 8);
  testing::rows::check_all_direct<tk::bfloat16, EmulatedGpu>({9000}, 0);
  CHECK(gpu.has_run_direct([](const DirectGrid& grid) { return grid.cluster > 1; }));
  testing::rows::check_totals<tk::bfloat16, EmulatedGpu>({1, 1000, 11}, 1, 0);
  CHECK(gpu.has_run_direct([](const DirectGrid& grid) { return grid.cluster > 1 && grid.log_width > 0; }));
}

TEST_CASE("the window kernel gives the results of plain loops", "[direct_kernel]") {
  testing::emulated_window_launches = 0;
  testing::rows::check_windows<tk::bfloat16, EmulatedGpu>();
  CHECK(testing::emulated_window_launches == 18);
}

}  // namespace
