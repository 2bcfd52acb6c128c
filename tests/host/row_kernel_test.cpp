// The row kernel and its planner, with the kernel's own code run on the host.

#include <cstdint>
#include <cstring>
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

TEST_CASE("a team computes what its tiles share once, and reads a statistic under a cat as one value", "[row_kernel]") {
  const auto gpu = row_emulation(228, 8);
  testing::rows::Inputs<float, EmulatedGpu> input(0);
  const auto x = input({512, 64}), weights = input({64}), shifts = input({512, 1});
  const auto loop_bytes = [](const auto& formula) {
    tk::eval(formula);
    const RowPlan& plan = *testing::emulated_launches.back();
    tk::detail::cuda::RowCommand first{};
    std::memcpy(&first, plan.program.bytes.begin() + plan.program.grid.loop, sizeof(first));
    return plan.program.grid.start - first.at;
  };
  const auto rolled = tk::roll(x, 8, 1);
  const auto twice = [&](const auto& gate) { return tk::softmax(rolled * gate + gate, 1); };
  CHECK(loop_bytes(twice(tk::sigmoid(weights))) == loop_bytes(twice(weights)));
  const auto joined = [&](const auto& shift) { return tk::softmax(tk::cat(std::tuple{x - shift, x}, 1), 1); };
  constexpr int one_shift = sizeof(tk::detail::cuda::RowShifts) + sizeof(tk::detail::cuda::RowShift);
  CHECK(loop_bytes(joined(shifts)) + one_shift == loop_bytes(joined(input({512, 64}))));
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
