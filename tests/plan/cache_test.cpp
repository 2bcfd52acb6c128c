// Evaluations that look alike, and must or must not share a cached plan.

#include <cstddef>
#include <cstdint>
#include <optional>

#include "support/testing.hpp"

namespace cache_test {

using namespace testing;

TEST_CASE("a cached plan follows its scalars, also when they cease to be equal", "[cache]") {
  const auto x = make<double>({1, 2, 3});
  for (const double factor : {2.0, 5.0, 7.0, 2.0}) {
    check_equal(x * tk::sum(2 * x) + tk::sum(factor * x), {12 + 6 * factor, 24 + 6 * factor, 36 + 6 * factor});
  }
}

TEST_CASE("a cached plan follows its tensors, also when they cease to be one", "[cache]") {
  const auto x = make<double>({1, 2, 3}), y = make<double>({10, 20, 30}), z = make<double>({0, 1, 0});
  const auto f = [](const auto& a, const auto& b) { return a * tk::sum(a) + tk::sum(b); };
  check_equal(f(x, x), {12, 18, 24});
  check_equal(f(x, y), {66, 72, 78});
  check_equal(f(z, x), {6, 7, 6});
  check_equal(f(z, z), {1, 2, 1});
}

TEST_CASE("a cached plan is not taken for views that overlap in another way", "[cache]") {
  constexpr std::size_t length = 20000;
  const Values values = noise(3 * length);
  for (const std::size_t shift : {2 * length, length, std::size_t{0}, std::size_t{2}, length / 2, std::size_t{2}}) {
    CAPTURE(shift);
    const auto buffer = make<double>(values);
    buffer.narrow(0, shift, length).assign(buffer.narrow(0, 0, length).flip(0));
    Values expected = values;
    for (std::size_t i = 0; i < length; ++i) expected[shift + i] = values[length - 1 - i];
    check_equal(buffer, expected);
  }
}

TEST_CASE("outputs that overlap are refused after outputs that did not", "[cache]") {
  const auto x = make<double>({1, 2, 3, 4}), out = tk::empty<double>({8}, backend);
  tk::assign(tk::tie(out.narrow(0, 0, 4), out.narrow(0, 4, 4)), x, x);
  CHECK_THROWS_AS(tk::assign(tk::tie(out.narrow(0, 0, 4), out.narrow(0, 2, 4)), x, x), tk::ValueError);
}

/// Whether planning `x + sum(x)` asks the back end that has this key.
bool asks_back_end(const Tensor<double>& x, std::optional<std::uint64_t> key) {
  static int questions = 0;
  const auto can_fuse = [](const void* /*backend*/, const tk::detail::Pass& /*pass*/) { return ++questions > 0; };
  const auto e = x + tk::sum(x);
  const auto out = tk::empty_like(x);
  const tk::detail::Request request = tk::detail::request_for(e, tk::detail::access_of("test", out));
  questions = 0;
  const tk::detail::Plan plan("test", &request, 1, {nullptr, can_fuse, key});
  return questions > 0;
}

TEST_CASE("an evaluation is planned once for each shape, alignment and back end", "[cache]") {
  const auto x = tk::empty<double>({2000}, backend);
  CHECK(asks_back_end(x.narrow(0, 0, 8), 1));
  CHECK_FALSE(asks_back_end(x.narrow(0, 16, 8), 1));
  CHECK(asks_back_end(x.narrow(0, 1, 8), 1));
  CHECK(asks_back_end(x.narrow(0, 0, 9), 1));
  CHECK(asks_back_end(x.narrow(0, 0, 8), 2));
  for (int call = 0; call < 2; ++call) CHECK(asks_back_end(x, std::nullopt));

  // The cache is bounded, so enough other shapes push the first one out.
  for (std::size_t more = 0; more < tk::detail::PlanCache::max_entries; ++more)
    asks_back_end(x.narrow(0, 0, 10 + more), 1);
  CHECK(asks_back_end(x.narrow(0, 0, 8), 1));
}

}  // namespace cache_test
