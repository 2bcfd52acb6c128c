// softmax, log_softmax and logsumexp of rows that no back end holds on chip.

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <iterator>
#include <limits>
#include <span>
#include <string>

#include "support/testing.hpp"

namespace {

using namespace testing;
using std::size_t;

/// Rows that a running maximum could get wrong; the later ones repeat the first.
Values hard_rows(size_t count, size_t length) {
  constexpr double lowest = std::numeric_limits<float>::lowest();
  Values values = noise(static_cast<std::int64_t>(count * length));
  for (size_t i = 0; i < values.size(); ++i) {
    const size_t k = i % length;
    const double along = static_cast<double>(k) / static_cast<double>(length);
    const double x = values[i];
    const double kinds[] = {6 * along,
                            along < 0.9 ? -inf : x,
                            1e5 + x,
                            -6 * along,
                            along < 0.5 ? lowest : x,
                            lowest,
                            -inf,
                            k == length / 3 ? inf : x,
                            k % 1000 == 7 ? inf : x,
                            k == length - 1 ? testing::nan : x,
                            k == length / 2 ? 3e38 : x,
                            x};
    values[i] = static_cast<float>(kinds[i / length % std::size(kinds)]);
  }
  return values;
}

int count_passes(const tk::Explanation& plan) {
  int passes = 0;
  for (size_t at = 0; (at = plan.account.find("pass over", at)) != std::string::npos; ++at) ++passes;
  return passes;
}

struct PlainSoftmax {
  Values logs;
  Values probabilities;
  Values log_totals;

  PlainSoftmax(const Values& values, size_t length) {
    for (size_t first = 0; first < values.size(); first += length) {
      const auto row = std::span(values).subspan(first, length);
      const double greatest = std::ranges::max(row);
      long double total = 0;
      for (const double x : row) total += std::exp(x - greatest);
      const auto logarithm = static_cast<double>(std::log(total));
      for (const double x : row) {
        logs.push_back(x - greatest - logarithm);
        probabilities.push_back(std::exp(logs.back()));
      }
      log_totals.push_back(std::isinf(greatest) ? greatest : greatest + logarithm);
    }
  }
};

template <class T>
void check_long_rows(size_t count, size_t length, bool is_strided) {
  const Values values = hard_rows(count, length);
  const PlainSoftmax expected(values, length);
  auto x = make<T>(values, {count, length});
  if (is_strided) x = x.transpose(0, 1).contiguous().transpose(0, 1);
  CHECK(count_passes(tk::explain(tk::softmax(x, 1))) == 2);
  constexpr Tolerance tolerance{.relative = sizeof(T) == 4 ? 2e-6 : 1e-14};
  check_close(tk::softmax(x, 1), expected.probabilities, tolerance);
  check_close(tk::log_softmax(x, 1), expected.logs, tolerance);
  check_close(tk::logsumexp(x, 1), expected.log_totals, tolerance);
}

TEST_CASE("a softmax of long rows finds their maximum and total in one pass", "[fusion]") {
  check_long_rows<float>(12, 1'100'001, false);
  check_long_rows<double>(12, 70'001, true);
  check_long_rows<float>(19, 70'001, true);  // more than a pack, and no multiple of one
}

TEST_CASE("short rows keep their softmax when long ones share the plan, even in place", "[fusion]") {
  constexpr size_t length = 1'100'001;
  for (const size_t width : {2U, 37U, 5000U}) {
    CAPTURE(width);
    const auto long_row = tk::zeros<float>({1, length}, backend);
    const Values values = hard_rows(60, width);
    const auto x = make<float>(values, {60, width});
    tk::assign(tk::tie(long_row, x), tk::softmax(long_row, 1), tk::softmax(x, 1));
    check_close(long_row, Values(length, 1.0 / length), {.relative = 2e-6});
    check_close(x, PlainSoftmax(values, width).probabilities, {.relative = 2e-6});
  }
}

}  // namespace
