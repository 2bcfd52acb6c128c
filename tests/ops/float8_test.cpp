// The 8-bit floats, against the definition of their bits.

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <limits>

#include "support/testing.hpp"

namespace float8_test {

using namespace testing;

/// The numbers from 0 up, in the order of their bits. That of infinity is the power of two that it stands in for.
Values magnitudes(int fraction_bits, int count) {
  const int unit = 1 << fraction_bits, bias = (64 >> fraction_bits) - 1;
  Values values;
  for (int bits = 0; bits < count; ++bits)
    values.push_back(
        std::ldexp(bits % unit + (bits >= unit ? unit : 0), std::max(bits / unit, 1) - bias - fraction_bits));
  return values;
}

template <class T>
void check_conversions(const Values& numbers, double beyond) {
  Values given{testing::nan, inf, -inf, 1e30}, rounded{testing::nan, beyond, -beyond, beyond};
  for (std::size_t bits = 0; bits + 1 < numbers.size(); ++bits) {
    const double low = numbers[bits], middle = (low + numbers[bits + 1]) / 2;
    const double high = bits + 2 == numbers.size() ? beyond : numbers[bits + 1];
    CHECK(T(low).bits == bits);
    for (const double sign : {1, -1}) {
      given.insert(given.end(),
                   {sign * low, sign * middle * (1 - 0x1p-22), sign * middle, sign * middle * (1 + 0x1p-22)});
      rounded.insert(rounded.end(), {sign * low, sign * low, sign * (bits % 2 == 0 ? low : high), sign * high});
    }
  }
  check_equal(make<T>(given), rounded);
  const Tensor<T> converted = tk::eval(tk::cast<T>(make<float>(given)));
  check_equal(converted, rounded);
  check_equal(tk::cast<float>(converted), rounded);
}

TEST_CASE("8-bit floats round to nearest, with ties to even", "[float8]") {
  check_conversions<tk::float8_e4m3fn>(magnitudes(3, 127), 448);
  check_conversions<tk::float8_e5m2>(magnitudes(2, 125), inf);
  using Narrow = std::numeric_limits<tk::float8_e4m3fn>;
  using Wide = std::numeric_limits<tk::float8_e5m2>;
  STATIC_CHECK((Narrow::max() == 448.0F && Narrow::lowest() == -448.0F && Narrow::min() == 0x1p-6F &&
                Narrow::epsilon() == 0.125F));
  STATIC_CHECK(
      (Wide::max() == 57344.0F && Wide::denorm_min() == 0x1p-16F && Wide::has_infinity && !Narrow::has_infinity));
  CHECK(std::isnan(static_cast<float>(Narrow::quiet_NaN())));
}

TEST_CASE("scaled quantisation to 8 bits is one kernel", "[float8]") {
  const auto x = make<tk::bfloat16>(noise(64 * 256), {64, 256});
  const auto scale = tk::cast<float>(tk::abs(x).amax(1, tk::keepdim)) / 448;
  const auto quantised = tk::cast<tk::float8_e4m3fn>(x / scale);
  CHECK(tk::explain(quantised, scale).kernels == 1);
  const auto [bytes, scales] = tk::eval(quantised, scale);
  Values restored = values_of(bytes);
  const Values factors = values_of(scales);
  for (std::size_t i = 0; i < restored.size(); ++i) restored[i] *= factors[i / 256];
  check_values(restored, values_of(x), {1.0 / 16, 0});
}

}  // namespace float8_test
