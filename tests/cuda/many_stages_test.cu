// A kernel with many types of stage calls its commands, where a smaller one inlines them.

#include <cstddef>
#include <cstdint>
#include <tuple>
#include <utility>
#include <vector>

#include "support/cuda_tools.cuh"
#include "support/testing.hpp"

namespace many_stages_test {

using namespace testing;

/// Each offset makes stages of a type of their own.
template <int Offset>
struct Add : tk::FloatingOp {
  template <class V>
  __host__ __device__ V operator()(V x) const {
    return x + V(Offset);
  }
};

template <int... Offsets>
auto minus_row_sums(const Tensor<float>& x, std::integer_sequence<int, Offsets...> /*offsets*/) {
  const auto minus_sum = [](const auto& e) { return e - tk::sum(e, -1, tk::keepdim); };
  return tk::eval(minus_sum(tk::map(Add<Offsets>{}, x))...);
}

TEST_CASE("an evaluation may have more types of stage than a kernel inlines", "[fusion]") {
  constexpr int count = tk::detail::cuda::tuning::max_inlined_commands / 2 + 1;
  // A row takes one thread, a block, a cluster, and several kernels.
  for (const auto& [rows, length] :
       {std::pair<std::int64_t, std::int64_t>{67, 5}, {33, 1000}, {3, 100'001}, {1, 600'000}}) {
    // Small whole numbers, whose sums are exact.
    Values values, sums(static_cast<std::size_t>(rows));
    for (std::int64_t i = 0; i < rows * length; ++i) {
      values.push_back(static_cast<double>(i % 7 - 3));
      sums[static_cast<std::size_t>(i / length)] += values.back();
    }
    double offset = 0;
    const auto check_next = [&, row_length = static_cast<std::size_t>(length)](const Tensor<float>& result) {
      Values expected = values;
      for (std::size_t i = 0; i < expected.size(); ++i)
        expected[i] += offset - (sums[i / row_length] + offset * static_cast<double>(row_length));
      check_equal(result, expected);
      ++offset;
    };
    std::apply([&](const auto&... results) { (check_next(results), ...); },
               minus_row_sums(make<float>(values, {rows, length}), std::make_integer_sequence<int, count>{}));
  }
}

TEST_CASE("a program that outgrows its kernel's parameter runs from device memory, also in a graph", "[many_stages]") {
  // Eight steps of one type, each with two inputs of its own.
  std::vector<Tensor<float>> x;
  x.reserve(16);
  for (int i = 0; i < 16; ++i) x.push_back(make(Values(1000, i * i)));
  const auto add_pairs = [&]<int... I>(std::integer_sequence<int, I...> /*pairs*/) {
    tk::assign(tk::tie(x[2 * I]...), (x[2 * I] + x[2 * I + 1])...);
  };
  add_pairs(std::make_integer_sequence<int, 8>{});
  tk::synchronize(backend);
  const Stream stream;
  const tk::StreamGuard guard{stream};
  Graph graph(stream, [&] { add_pairs(std::make_integer_sequence<int, 8>{}); });
  CHECK(graph.kernels() == 2);
  graph.replay();
  graph.replay();
  for (std::size_t i = 0; i < 16; i += 2) {
    check_equal(x[i], Values(1000, static_cast<double>(i * i + 3 * (i + 1) * (i + 1))));
  }
}

TEST_CASE("a graph captures a formula over lists", "[many_stages]") {
  const std::vector<Tensor<float>> x{make({1, 2}), make(Values(5000, 1)), make({3, 4})};
  tk::synchronize(backend);
  const Stream stream;
  const tk::StreamGuard guard{stream};
  Graph graph(stream, [&] { tk::foreach_assign(x, [](const auto& own) { return own + tk::amax(own); }, x); });
  CHECK(graph.kernels() == 3);
  graph.replay();
  graph.replay();
  check_equal(x[0], {7, 8});
  check_equal(x[1], Values(5000, 4));
  check_equal(x[2], {15, 16});
}

}  // namespace many_stages_test
