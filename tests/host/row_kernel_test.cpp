// The row kernel and its planner, with the kernel's own code run on the host.

#include <cstdint>
#include <memory>

#include <catch2/catch_test_macros.hpp>

#include <tensorkit/tensorkit.hpp>

#include "support/emulated_gpu.hpp"
#include "support/row_cases.hpp"

namespace tk = tensorkit;

namespace {

using testing::EmulatedGpu;
using tk::detail::cuda::RowPlan;

testing::Emulation row_emulation(int shared_kilobytes, int max_cluster) {
  tk::detail::cuda::DeviceProfile profile = testing::small_gpu;
  profile.multiprocessor_bytes = shared_kilobytes << 10;
  profile.block_bytes = (shared_kilobytes - 1) << 10;
  profile.max_cluster = max_cluster;
  return testing::Emulation(profile);
}

TEST_CASE("the row kernel gives the results of plain loops", "[row_kernel]") {
  const auto gpu = row_emulation(228, 8);
  testing::rows::check_all<tk::bfloat16, EmulatedGpu>({3, 8, 24, 50, 64, 200, 768, 1001, 2056}, 12000);
  CHECK(gpu.has_run_rows([](const RowPlan& plan) { return plan.choice.is_striped; }));
  CHECK(gpu.has_run_rows([](const RowPlan& plan) { return plan.choice.along > 32; }));
  CHECK(gpu.has_run_rows([](const RowPlan& plan) { return plan.launch.rounds > 1 && plan.launch.partial_bytes > 0; }));
  CHECK(gpu.has_run_rows([](const RowPlan& plan) { return plan.program.grid.loops_over_rows != 0; }));
  CHECK(gpu.has_run_rows([](const RowPlan& plan) { return plan.program.grid.thread_shift[0] > 0; }));
}

TEST_CASE("the row kernel divides long rows among a cluster", "[row_kernel]") {
  const auto gpu = row_emulation(64, 8);
  testing::rows::check_all<tk::bfloat16, EmulatedGpu>({9000}, 0);
  CHECK(gpu.has_run_rows([](const RowPlan& plan) { return plan.choice.cluster > 1; }));
}

TEST_CASE("without clusters, rows that do not fit take several row kernels", "[row_kernel]") {
  const auto gpu = row_emulation(64, 1);
  testing::rows::check_all<tk::bfloat16, EmulatedGpu>({9000}, 0);
  CHECK(!gpu.has_run_rows(
      [](const RowPlan& plan) { return plan.choice.cluster > 1 || plan.launch.shared_bytes > 63 << 10; }));
}

}  // namespace
