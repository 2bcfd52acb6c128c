#include <cmath>
#include <cstdint>
#include <limits>
#include <type_traits>
#include <vector>

#include <catch2/catch_template_test_macros.hpp>
#include <catch2/catch_test_macros.hpp>

#include <tensorkit/core/half.hpp>

using tensorkit::bfloat16;
using tensorkit::half;

TEMPLATE_TEST_CASE("16-bit floats are plain bits that read as float", "[half]", half, bfloat16) {
  STATIC_REQUIRE(sizeof(TestType) == 2);
  STATIC_REQUIRE(std::is_trivially_copyable_v<TestType>);
  STATIC_REQUIRE(std::is_trivially_default_constructible_v<TestType>);
  constexpr TestType two = 2;
  STATIC_REQUIRE(std::is_same_v<decltype(two + 1.0F), float>);
  STATIC_REQUIRE(two * two == 4);
  CHECK(std::vector<TestType>{1.0F, 2.0F}[1] == two);
  CHECK(TestType(true) == 1);
  CHECK(TestType(half(1.5)) == TestType(bfloat16(1.5)));
}

TEST_CASE("16-bit floats have the standard bit patterns and limits", "[half]") {
  STATIC_REQUIRE(half(-1.5).bits == 0xbe00);
  STATIC_REQUIRE(bfloat16(-1.5).bits == 0xbfc0);

  using Half = std::numeric_limits<half>;
  STATIC_REQUIRE((Half::max() == 65504 && Half::lowest() == -65504));
  STATIC_REQUIRE((Half::min() == 0x1p-14F && Half::denorm_min() == 0x1p-24F && Half::epsilon() == 0x1p-10F));
  STATIC_REQUIRE((Half::digits == 11 && Half::digits10 == 3 && Half::max_digits10 == 5));
  STATIC_REQUIRE((Half::min_exponent == -13 && Half::max_exponent == 16));
  STATIC_REQUIRE((Half::min_exponent10 == -4 && Half::max_exponent10 == 4));

  using Brain = std::numeric_limits<bfloat16>;
  STATIC_REQUIRE((Brain::max() == 0x1.fep127F && Brain::lowest() == -0x1.fep127F));
  STATIC_REQUIRE((Brain::min() == 0x1p-126F && Brain::denorm_min() == 0x1p-133F && Brain::epsilon() == 0x1p-7F));
  STATIC_REQUIRE((Brain::min_exponent10 == -37 && Brain::max_exponent10 == 38));
}

TEMPLATE_TEST_CASE("16-bit floats keep infinities and NaNs", "[half]", half, bfloat16) {
  using Limits = std::numeric_limits<TestType>;
  CHECK(std::isinf(float{Limits::infinity()}));
  CHECK(std::isnan(float{Limits::quiet_NaN()}));
  CHECK(std::isnan(float{Limits::signaling_NaN()}));
  CHECK(TestType(1e300) == Limits::infinity());
  CHECK(TestType(-std::numeric_limits<double>::infinity()) == -Limits::infinity());
  CHECK(TestType(-1e-300).bits == 0x8000);
  CHECK(std::isnan(float{TestType(std::numeric_limits<double>::quiet_NaN())}));
  for (const std::uint32_t payload : {0x7f800001U, 0x7fffffffU, 0xffffffffU}) {
    CHECK(std::isnan(float{TestType(__builtin_bit_cast(float, payload))}));
  }
}

TEMPLATE_TEST_CASE("16-bit floats round once, to nearest even, around every tie", "[half]", half, bfloat16) {
  using Limits = std::numeric_limits<TestType>;
  const auto value = [](int bits) -> double {
    return bits == Limits::infinity().bits ? std::ldexp(1.0, Limits::max_exponent)
                                           : float{TestType::from_bits(static_cast<std::uint16_t>(bits))};
  };
  int wrong = 0;
  const auto expect = [&](auto source, int bits) {
    wrong += TestType(source).bits != bits || TestType(-source).bits != (bits | 0x8000) ? 1 : 0;
  };
  for (int low = 0; low < Limits::infinity().bits; ++low) {
    const double tie = (value(low) + value(low + 1)) / 2;
    const int even = low + (low % 2);
    expect(value(low), low);
    expect(tie, even);
    expect(std::nextafter(tie, 0.0), low);
    expect(std::nextafter(tie, 1e300), low + 1);
    expect(static_cast<float>(tie), even);
    expect(std::nextafter(static_cast<float>(tie), 0.0F), low);
    expect(std::nextafter(static_cast<float>(tie), std::numeric_limits<float>::infinity()), low + 1);
    if (tie >= 4096 && tie < 0x1p63) {
      const auto whole = static_cast<std::int64_t>(tie);
      expect(whole, even);
      expect(whole - 1, low);
      expect(whole + 1, low + 1);
    }
  }
  CHECK(wrong == 0);
}

TEST_CASE("the largest integers round to bfloat16 once", "[half]") {
  CHECK(bfloat16(std::uint64_t{0x8080000000000001}) == 0x1.02p63F);
  CHECK(bfloat16(std::numeric_limits<std::uint64_t>::max()) == 0x1p64F);
  CHECK(bfloat16(std::numeric_limits<std::int64_t>::min()) == -0x1p63F);
  CHECK(bfloat16(std::int32_t{0x40400001}) == 0x1.02p30F);
}
