// A kernel with many types of stage calls its commands, where a smaller one inlines them.

#include <cstddef>
#include <cstdint>
#include <tuple>
#include <utility>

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

}  // namespace many_stages_test
