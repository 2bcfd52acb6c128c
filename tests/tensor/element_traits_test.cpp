// A new element type is one specialisation of ElementTraits. This one is the upper byte of a half.

#include <cstdint>
#include <type_traits>

#include "support/testing.hpp"

#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wattributes"

namespace element_traits {

struct Quarter {
  std::uint8_t bits;

  Quarter() = default;

  template <class T>
    requires std::is_arithmetic_v<T>
  __attribute__((host, device)) constexpr Quarter(T value)
      : bits(static_cast<std::uint8_t>((tensorkit::half(value).bits + 0x80U) >> 8U)) {}

  __attribute__((host, device)) constexpr operator float() const {
    return tensorkit::half::from_bits(static_cast<std::uint16_t>(bits << 8U));
  }
};

}  // namespace element_traits

#pragma GCC diagnostic pop

template <>
struct tensorkit::detail::ElementTraits<element_traits::Quarter> {
  using Compute = float;
  static constexpr Encoding encoding = Encoding::other_floating;
  static constexpr const char* name = "quarter";
};

namespace element_traits {
namespace {

using testing::check_equal;

TEST_CASE("a new element type computes, reduces, indexes and has gradients", "[element]") {
  STATIC_CHECK(tk::Floating<Quarter>);
  // With three significant bits, the type holds 0 to 8 and the even numbers up to 16.
  constexpr std::int64_t rows = 9, columns = 100;
  const testing::Tensor<Quarter> x =
      tk::cast<Quarter>(tk::iota(rows, testing::backend).unsqueeze(1)).expand({rows, columns});
  STATIC_CHECK(std::is_same_v<decltype(x * 2)::value_type, Quarter>);
  STATIC_CHECK(std::is_same_v<decltype(x + tk::cast<tk::half>(x))::value_type, float>);

  check_equal(tk::eval(x * 2.1).select(1, 77), {0, 2, 4, 6, 8, 10, 12, 14, 16});
  check_equal(tk::mean(x, 0), testing::Values(columns, 4));
  check_equal(tk::eval(tk::roll(x, 1, 0)).select(1, 3), {8, 0, 1, 2, 3, 4, 5, 6, 7});
  const auto squares = [](const auto& v) { return v * v; };
  check_equal(tk::eval(tk::vjp(squares, 1, x)).select(1, 0), {0, 2, 4, 6, 8, 10, 12, 14, 16});
}

}  // namespace
}  // namespace element_traits
