// softmax, log_softmax and logsumexp of rows that no back end holds on chip.

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <iterator>
#include <limits>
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

template <class T>
void check_long_rows(size_t count, size_t length, bool is_strided) {
  const Values values = hard_rows(count, length);
  Values logs = values, probabilities = values, totals(count);
  for (size_t r = 0; r < count; ++r) {
    const auto row = values.begin() + static_cast<std::ptrdiff_t>(r * length);
    const double greatest = *std::max_element(row, row + static_cast<std::ptrdiff_t>(length));
    long double total = 0;
    for (size_t i = r * length; i < (r + 1) * length; ++i) total += std::exp(values[i] - greatest);
    const auto logarithm = static_cast<double>(std::log(total));
    for (size_t i = r * length; i < (r + 1) * length; ++i) {
      logs[i] = values[i] - greatest - logarithm;
      probabilities[i] = std::exp(logs[i]);
    }
    totals[r] = std::isinf(greatest) ? greatest : greatest + logarithm;
  }
  auto x = make<T>(values, {count, length});
  if (is_strided) x = x.transpose(0, 1).contiguous().transpose(0, 1);
  CHECK(count_passes(tk::explain(tk::softmax(x, 1))) == 2);
  for (double& value : logs) value = value < std::numeric_limits<T>::lowest() ? -inf : value;
  constexpr Tolerance tolerance{.relative = sizeof(T) == 4 ? 2e-6 : 1e-14};
  check_close(tk::softmax(x, 1), probabilities, tolerance);
  check_close(tk::log_softmax(x, 1), logs, tolerance);
  check_close(tk::logsumexp(x, 1), totals, tolerance);
}

TEST_CASE("a softmax of long rows finds their maximum and total in one pass", "[fusion]") {
  check_long_rows<float>(12, 1'100'001, false);
  check_long_rows<double>(12, 70'001, true);
  check_long_rows<float>(19, 70'001, true);  // more than a pack, and no multiple of one
}

}  // namespace
