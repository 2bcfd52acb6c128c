// The places of temporaries in a plan's block of memory.

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <random>
#include <vector>

#include <catch2/catch_test_macros.hpp>

#include <tensorkit/plan/temporaries.hpp>

namespace temporaries_test {

using std::int64_t;
using tensorkit::detail::TemporaryLayout;

/// The lives of a network's activations: each dies within a few passes, or with `kept` in the backward pass.
TemporaryLayout::Temporaries network(int layers, bool kept, int seed) {
  std::mt19937 random(static_cast<unsigned>(seed));
  TemporaryLayout::Temporaries temporaries;
  for (int pass = 0; pass < 2 * layers; ++pass) {
    const bool is_kept = kept && pass < layers && random() % 2 == 0;
    temporaries.push_back({static_cast<int64_t>(1 + random() % 300) * 512, pass,
                           is_kept ? 2 * layers - pass : pass + 1 + static_cast<int>(random() % 3)});
  }
  return temporaries;
}

/// Returns the block's size over the most bytes that live at once, after checking that no two of those overlap.
double checked_excess(const TemporaryLayout::Temporaries& temporaries) {
  const TemporaryLayout layout(temporaries);
  int64_t peak = 0;
  bool is_sound = true;
  for (int t = 0; t < temporaries.size(); ++t) {
    const int64_t start = layout.offset_of(t), stop = start + temporaries[t].bytes;
    is_sound &= start >= 0 && start % 64 == 0 && stop <= layout.bytes();
    int64_t live = temporaries[t].bytes;
    for (int earlier = 0; earlier < t; ++earlier) {
      if (temporaries[earlier].last_pass < temporaries[t].first_pass) continue;
      live += temporaries[earlier].bytes;
      is_sound &= stop <= layout.offset_of(earlier) || layout.offset_of(earlier) + temporaries[earlier].bytes <= start;
    }
    peak = std::max(peak, live);
  }
  CHECK(is_sound);
  return static_cast<double>(layout.bytes()) / static_cast<double>(peak);
}

TEST_CASE("temporaries take little more than what lives at once", "[temporaries]") {
  std::vector<double> excesses(400);
  for (int trial = 0; trial < 400; ++trial) {
    excesses[static_cast<std::size_t>(trial)] = checked_excess(network(2 + trial / 4, trial % 2 == 0, trial));
  }
  std::ranges::sort(excesses);
  // Packing is NP-hard, and some lives cannot be packed without gaps, so a few cases do worse.
  CHECK(excesses[excesses.size() * 95 / 100] <= 1.1);
  CHECK(excesses.back() <= 1.3);
  // So many live at once here that they are placed in the order of their passes.
  CHECK(checked_excess(network(3000, true, 0)) <= 1.1);
}

}  // namespace temporaries_test
