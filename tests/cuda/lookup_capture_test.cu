// The gradient of a lookup and index_add never wait for the device, so a graph can hold them.

#include <cstddef>
#include <cstdint>

#include <tensorkit/sort.hpp>

#include "support/cuda_tools.cuh"
#include "support/testing.hpp"

namespace lookup_capture_test {

using namespace testing;

TEST_CASE("a replayed gradient of a lookup and index_add follow their index", "[lookups]") {
  constexpr std::size_t count = 5000;
  const auto index = make<std::int64_t>(Values(count, 1));
  const auto ones = make(Values(count, 1)), gradient = make({9, 9, 9}), totals = make({0, 0, 0});
  const auto step = [&] {
    gradient.assign(tk::vjp([&](const auto& v) { return tk::index_select(v, 0, index); }, ones, totals));
    totals.assign(tk::index_add(totals, 0, index, ones));
  };
  step();
  tk::synchronize(backend);
  const Stream stream;
  const tk::StreamGuard guard{stream};
  Graph graph(stream, step);

  index[7].assign(2);
  graph.replay();
  check_equal(gradient, {0, count - 1, 1});
  check_equal(totals, {0, 2 * count - 1, 1});

  index[7].assign(3);
  graph.replay();
  CHECK_THROWS_AS(tk::synchronize(backend), tk::IndexError);
  check_equal(totals, {0, 2 * count - 1, 1});
}

}  // namespace lookup_capture_test
