// Passes in each kernel, and under the limits of smaller cards.

#include <algorithm>
#include <cstdint>
#include <utility>

#include <catch2/generators/catch_generators.hpp>

#include "support/direct_cases.hpp"
#include "support/row_cases.hpp"
#include "support/testing.hpp"

namespace {

using tk::detail::cuda::DeviceProfile;

/// Makes the planner see a smaller device while it lives.
class Limited {
 public:
  Limited(int shared_kilobytes, int max_cluster, DeviceProfile::Preference preference) : original_(profile()) {
    profile().multiprocessor_bytes = std::min(original_.multiprocessor_bytes, shared_kilobytes << 10);
    profile().block_bytes = std::min(original_.block_bytes, (shared_kilobytes - 1) << 10);
    profile().max_cluster = std::min(original_.max_cluster, max_cluster);
    profile().has_bulk_copies &= max_cluster > 1;
    profile().preference = preference;
  }

  Limited(const Limited&) = delete;
  Limited& operator=(const Limited&) = delete;
  ~Limited() { profile() = original_; }

  /// Small tensors then get the layouts of large ones, with several tiles for each team.
  static void use_few_multiprocessors() { profile().multiprocessors = 2; }

 private:
  static DeviceProfile& profile() { return tk::detail::cuda::device_state(0).profile; }

  DeviceProfile original_;
};

TEST_CASE("passes of many stages give the results of plain loops, whatever the card", "[row_kernel]") {
  using enum DeviceProfile::Preference;
  const auto [kilobytes, cluster] = GENERATE(std::pair{228, 8}, std::pair{100, 1}, std::pair{64, 1});
  const DeviceProfile::Preference preference = GENERATE(row_kernel, tile_kernel);
  CAPTURE(kilobytes, cluster, preference);
  const Limited gpu(kilobytes, cluster, preference);
  testing::rows::check_all<tk::bfloat16, tk::Cuda>({3, 50, 768, 20000}, 6000);
  Limited::use_few_multiprocessors();
  testing::rows::check_all<tk::bfloat16, tk::Cuda>({8, 24, 200, 1001, 4104}, 30000);
  testing::rows::check_all<float, tk::Cuda>({5, 64, 1000, 9001}, 20000);
}

TEST_CASE("passes of few stages give the results of plain loops, whatever the card", "[direct_kernel]") {
  using enum DeviceProfile::Preference;
  const auto [kilobytes, cluster] = GENERATE(std::pair{228, 8}, std::pair{64, 1});
  const DeviceProfile::Preference preference = GENERATE(direct_kernel, tile_kernel);
  CAPTURE(kilobytes, cluster, preference);
  const Limited gpu(kilobytes, cluster, preference);
  testing::rows::check_all_direct<tk::bfloat16, tk::Cuda>({3, 50, 768, 40000}, 12000);
  testing::rows::check_windows<tk::bfloat16, tk::Cuda>();
  Limited::use_few_multiprocessors();
  testing::rows::check_all_direct<tk::bfloat16, tk::Cuda>({8, 32, 1001, 4104}, 60000);
  testing::rows::check_all_direct<float, tk::Cuda>({5, 64, 1000, 9004}, 40000);
}

}  // namespace
