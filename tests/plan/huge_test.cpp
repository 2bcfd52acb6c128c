// Each strategy on more than 2^32 elements on a GPU, and more than 2^31 on the CPU. These run only when asked for, by
// their tag: they take up to 65 GB on a GPU and 13 GB on the host.

#include <cstdint>
#include <string>
#include <type_traits>

#include <tensorkit/sort.hpp>

#include "support/testing.hpp"

namespace huge_test {

using namespace testing;
using std::int64_t;

constexpr bool on_gpu = std::is_same_v<Backend, tk::Cuda>;
constexpr int64_t long_row = 3 * 5 * 16384;
constexpr int64_t n = ((int64_t{1} << (on_gpu ? 32 : 31)) / long_row + 1) * long_row;
/// Past the limit, and in the last row of any view.
constexpr int64_t spike = n - 2;

/// Ones, with a 3 at `spike`.
inline Tensor<std::int8_t> spiked() {
  auto x = tk::ones<std::int8_t>({n}, backend);
  x[spike].assign(3);
  return x;
}

/// All but one element equal `usual`, and that one is greater by `excess`.
inline void check_spike(const Tensor<std::int8_t>& x, int64_t usual, int64_t excess, int64_t place) {
  const auto [total, at, least] = tk::eval(tk::sum(x), tk::argmax(x), tk::amin(x));
  CHECK(total.item() == usual * x.numel() + excess);
  CHECK(at.item() == place);
  CHECK(least.item() == usual);
}

TEST_CASE("maps and copies reach the end of a huge tensor", "[.huge]") {
  const auto x = spiked();
  x += x;
  check_spike(x, 2, 4, spike);
  x.assign(x.flip(0));  // through a temporary
  check_spike(x, 2, 4, 1);
  check_spike(x.view({n / 2, 2}).flip(0).transpose(0, 1).contiguous(), 2, 4, n - 1);
  check_spike(x.view({n / long_row, long_row}).flip(1).transpose(0, 1).contiguous(), 2, 4,
              (long_row - 2) * (n / long_row));
  check_spike(tk::roll(x, -3, 0), 2, 4, spike);
  check_equal(tk::index_select(x.flip(0), 0, tk::tensor<int64_t>({spike, n - 1}, backend)), {6, 2});
}

TEST_CASE("reductions reach the end of a huge tensor", "[.huge]") {
  const auto x = spiked();
  for (const int64_t width : {int64_t{2}, int64_t{1024}, long_row, n / 2}) {
    CAPTURE(width);
    const auto matrix = x.view({n / width, width});
    check_spike(tk::amax(matrix, 1), 1, 2, n / width - 1);
    check_spike(tk::amax(matrix, 0), 1, 2, width - 2);
  }
  const auto rows = x.view({2, n / 2});
  CHECK(tk::sum(rows, 1).to_vector() == std::vector{n / 2, n / 2 + 2});
  CHECK(tk::argmax(x.view({n / 2, 2}), 0).to_vector() == std::vector<int64_t>{n / 2 - 1, 0});
  CHECK(tk::sum(x.narrow(0, 0, 1024).expand({1 << 22 | 1, 1024})).item() == (int64_t{1} << 32) + 1024);
}

TEST_CASE("reductions that are broadcast back reach the end of a huge tensor", "[.huge]") {
  const auto x = spiked();
  const auto out = tk::empty_like(x);
  std::string accounts;
  for (const int64_t width : {int64_t{3}, int64_t{1024}, long_row, n / 2}) {
    CAPTURE(width);
    const auto rows = x.view({n / width, width});
    const auto excess = rows - tk::amin(rows, 1, tk::keepdim);
    accounts += tk::explain(excess).account;
    out.assign(9);
    out.view(rows.shape()).assign(excess);
    check_spike(out, 0, 2, spike);
  }
  CHECK(accounts.find("rows held on chip") != std::string::npos);
  CHECK(accounts.find("reduction split") != std::string::npos);
}

TEST_CASE("scans, selections and scatters reach the end of a huge tensor", "[.huge]") {
  const auto x = spiked();
  x[5].assign(2);
  {
    const auto sums = tk::cumsum(tk::eval(tk::cast<tk::half>(x - 1)), 0);
    check_equal(sums.slice(0, spike - 1), {1, 3, 3});
  }
  CHECK(tk::nonzero(x > 1).to_vector() == std::vector<int64_t>{5, spike});
  const auto at = tk::tensor<int64_t>({spike, spike}, backend);
  check_equal(tk::scatter(x, 0, at, 7).slice(0, spike - 1), {1, 7, 1});
  if (!on_gpu) return;  // its sort takes 16 bytes for each element
  CHECK(tk::topk(x, 3).indices.to_vector() == std::vector<int64_t>{spike, 5, 0});
  CHECK(tk::median(x, 0).indices.item() == n / 2);
  const auto half_of_it = x.slice(0, n / 2);
  CHECK(tk::argsort(half_of_it).slice(0, -2).to_vector() == std::vector<int64_t>{n / 2 - 1, n / 2 - 2});
}

}  // namespace huge_test
