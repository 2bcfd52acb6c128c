// A replayed graph draws fresh random numbers, or its capture is refused.

#include <cstdint>
#include <string>

#include "support/cuda_tools.cuh"
#include "support/testing.hpp"
#include "support/thrown.hpp"

namespace random_capture_test {

using namespace testing;

TEST_CASE("a draw without a seed is captured only with a tensor as its offset", "[random]") {
  const auto x = make(Values(200, 1)), out = tk::empty_like(x);
  const auto step = tk::zeros<std::int64_t>({}, backend);
  const auto built_before = tk::dropout(x, 0.5);
  out.assign(built_before);
  tk::synchronize(backend);
  const Stream stream;
  const tk::StreamGuard guard{stream};

  const char* const refusal = "ValueError: assign: a graph would repeat the same random numbers at each replay";
  CHECK(thrown_by([&] { Graph(stream, [&] { out.assign(tk::dropout(x, 0.5)); }); }).starts_with(refusal));
  CHECK(thrown_by([&] { Graph(stream, [&] { out.assign(built_before); }); }).starts_with(refusal));
  CHECK(thrown_by([&] { Graph(stream, [&] { out.assign(tk::dropout(x, 0.5, {}, false)); }); }) == "nothing");

  Graph graph(stream, [&] { tk::assign(tk::tie(out, step), tk::dropout(x, 0.5, {.offset = step}), step + 1); });
  graph.replay();
  const Values first = values_of(out);
  graph.replay();
  CHECK(values_of(out) != first);
}

}  // namespace random_capture_test
