// An update in a graph is guarded anew at each replay.

#include <cstdint>

#include "support/cuda_tools.cuh"
#include "support/testing.hpp"
#include "support/thrown.hpp"

namespace guarded_update_test {

using namespace testing;

TEST_CASE("a replayed update is skipped only while its index is bad", "[checks]") {
  const auto x = make({0, 0}), table = make({1, 2, 3});
  const auto index = make<std::int64_t>({0, 2});
  x += tk::index_select(table, 0, index);
  tk::synchronize(backend);
  const Stream stream;
  const tk::StreamGuard guard{stream};
  Graph graph(stream, [&] { x += tk::index_select(table, 0, index); });

  index[1].assign(3);
  graph.replay();
  check_thrown([] { tk::synchronize(backend); }, "IndexError: index_select: index 3 is out of range for size 3");
  check_equal(x, {1, 3});

  index[1].assign(1);
  graph.replay();
  check_equal(x, {2, 5});
}

}  // namespace guarded_update_test
