// Which stream, thread and reader learn of a bad index that a kernel has met.

#include <cstdint>
#include <string>
#include <thread>

#include "cuda/delay.cuh"
#include "support/cuda_tools.cuh"
#include "support/testing.hpp"
#include "support/thrown.hpp"

namespace {

using namespace testing;
using namespace testing::streams;
using std::int64_t;

constexpr const char* bad_gather = "IndexError: gather: index 3 is out of range for size 3";

TEST_CASE("a bad index is thrown once, and only on its own stream", "[bad_index]") {
  const auto x = make({1, 2, 3});
  const auto index = make<int64_t>({0, 3});
  tk::synchronize(backend);
  const Stream stream;
  {
    const tk::StreamGuard guard{stream};
    tk::eval(tk::gather(x, 0, index));
  }
  stream.wait();
  CHECK(thrown_by([] { tk::synchronize(backend); }) == "nothing");

  const tk::StreamGuard guard{stream};
  check_thrown([] { tk::check_errors(backend); }, bad_gather);
  CHECK(thrown_by([] { tk::check_errors(backend); }) == "nothing");
  check_equal(tk::gather(x, 0, index.narrow(0, 0, 1)), {1});
}

TEST_CASE("a new stream does not inherit the bad index of a destroyed one", "[bad_index]") {
  const auto x = make({1, 2, 3});
  const auto index = make<int64_t>({0, 3});
  tk::synchronize(backend);
  for (int i = 0; i < 8; ++i) {  // CUDA soon gives out a handle again
    const Stream stream;
    const tk::StreamGuard guard{stream};
    CHECK(thrown_by([] { tk::synchronize(backend); }) == "nothing");
    tk::eval(tk::gather(x, 0, index));
    stream.wait();
  }
}

TEST_CASE("a replayed graph reports a bad index once", "[bad_index]") {
  const auto x = make({1, 2, 3}), out = make({0, 0});
  const auto index = make<int64_t>({0, 3});
  out.assign(tk::gather(x, 0, make<int64_t>({0, 1})));
  tk::synchronize(backend);
  const Stream stream;
  const tk::StreamGuard guard{stream};
  Graph graph(stream, [&] { out.assign(tk::gather(x, 0, index)); });
  graph.replay();
  check_thrown([] { tk::synchronize(backend); }, bad_gather);
  CHECK(thrown_by([] { tk::synchronize(backend); }) == "nothing");
}

TEST_CASE("a bad index is thrown to whoever reads its result, on any stream", "[bad_index]") {
  const auto x = make({1, 2, 3});
  const auto index = make<int64_t>({0, 3});
  tk::synchronize(backend);
  for (const bool through_another_stream : {false, true}) {
    CAPTURE(through_another_stream);
    const Stream stream, other;
    Tensor<float> before, result;
    {
      const tk::StreamGuard guard{stream};
      before = tk::eval(x + x);
      result = tk::eval(tk::gather(x, 0, index));
    }
    stream.wait();
    if (through_another_stream) {
      const tk::StreamGuard guard{other};
      result = tk::eval(result + result);
    }
    other.wait();
    CHECK(thrown_by([&] { x.to_vector(), before.to_vector(); }) == "nothing");
    check_thrown([&] { result.to_vector(); }, bad_gather);
    CHECK(thrown_by([&] { result.to_vector(); }) == "nothing");
    const tk::StreamGuard guard{stream};
    CHECK(thrown_by([] { tk::synchronize(backend); }) == "nothing");
  }
}

TEST_CASE("a result that its stream has waited for carries no later report", "[bad_index]") {
  const auto x = make({1, 2, 3});
  const auto good = make<int64_t>({0, 2}), bad = make<int64_t>({0, 3});
  tk::synchronize(backend);
  const Stream stream;
  const tk::StreamGuard guard{stream};
  const auto result = tk::eval(tk::gather(x, 0, good));
  tk::synchronize(backend);
  tk::eval(tk::gather(x, 0, bad));
  stream.wait();
  {
    const tk::StreamGuard reader{nullptr};
    check_equal(result, {1, 3});
  }
  check_thrown([] { tk::synchronize(backend); }, bad_gather);
}

TEST_CASE("a reader on another thread does not take a report from its own thread", "[bad_index]") {
  const auto x = make({1, 2, 3});
  const auto index = make<int64_t>({0, 3});
  tk::synchronize(backend);
  const Stream stream;
  const tk::StreamGuard guard{stream};
  const auto result = tk::eval(tk::gather(x, 0, index));
  stream.wait();
  std::string thrown;
  std::thread([&] { thrown = thrown_by([&] { result.to_vector(); }); }).join();
  CHECK(thrown == bad_gather);
  check_thrown([&] { result.to_vector(); }, bad_gather);
}

TEST_CASE("a bad index is not lost among the checks of many streams", "[bad_index]") {
  const auto x = make({1, 2, 3}), sum = make({0, 0});
  const auto good = make<int64_t>({0, 2}), bad = make<int64_t>({0, 3});
  tk::synchronize(backend);
  for (int i = 0; i < 30; ++i) {
    const Stream stream;
    const tk::StreamGuard guard{stream};
    sum += tk::eval(tk::gather(x, 0, i == 2 ? bad : good));
    stream.wait();
  }
  check_thrown([&] { sum.to_vector(); }, bad_gather);
}

TEST_CASE("each replay reports to the readers of its result, and not to a new stream", "[bad_index]") {
  const auto x = make({1, 2, 3}), out = make({0, 0});
  const auto index = make<int64_t>({0, 3});
  tk::synchronize(backend);
  for (int i = 0; i < 4; ++i) {  // CUDA soon gives out a handle again
    const Stream stream;
    {
      const tk::StreamGuard guard{stream};
      CHECK(thrown_by([] { tk::synchronize(backend); }) == "nothing");
    }
    Graph graph(stream, [&] { out.assign(tk::gather(x, 0, index)); });
    for (int replay = 0; replay < 2; ++replay) {
      graph.replay();
      check_thrown([&] { out.to_vector(); }, bad_gather);
    }
    graph.replay();
  }
  check_thrown([&] { out.to_vector(); }, bad_gather);
  CHECK(thrown_by([&] { out.to_vector(); }) == "nothing");
}

}  // namespace
