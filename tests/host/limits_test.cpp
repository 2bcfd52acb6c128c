// Sizes at and past the limits, running out of memory, and memory over a long run.

#include <cstddef>
#include <cstdint>
#include <limits>
#include <string>
#include <vector>

#include "support/testing.hpp"
#include "support/thrown.hpp"

#if defined(__GLIBC__)
#include <malloc.h>
#endif

namespace {

using namespace testing;
using std::int64_t;

void check_shape_error(const std::string& thrown, const char* cause) {
  CAPTURE(thrown, cause);
  CHECK((thrown.starts_with("ShapeError") && thrown.find(cause) != std::string::npos));
}

/// Each way to come by a shape must refuse this one.
void check_refused_everywhere(const tk::Shape& shape, const char* cause) {
  CAPTURE(shape);
  const auto one = make({1});
  check_shape_error(thrown_by([&] { tk::empty<float>(shape); }), cause);
  check_shape_error(thrown_by([&] { tk::zeros<float>(shape); }), cause);
  check_shape_error(thrown_by([&] { tk::rand<float>(shape, {}); }), cause);
  check_shape_error(thrown_by([&] { tk::from_vector(std::vector<float>{}, shape); }), cause);
  check_shape_error(thrown_by([&] { tk::from_blob(one.data(), shape); }), cause);
  check_shape_error(thrown_by([&] { one.expand(shape); }), cause);
  check_shape_error(thrown_by([&] { one.view(shape); }), cause);
  check_shape_error(thrown_by([&] { one.reshape(shape); }), cause);
  check_shape_error(thrown_by([&] { (one + one).reshape(shape); }), cause);
}

TEST_CASE("a negative extent is refused", "[limits]") {
  check_refused_everywhere({2, -3}, "negative extent");
  check_refused_everywhere({-2, -2}, "negative extent");
  check_refused_everywhere({0, std::numeric_limits<int64_t>::min()}, "negative extent");
  check_thrown([] { tk::iota(-1); }, "ShapeError: iota: shape [-1] has a negative extent");
  check_thrown([] { tk::empty<float>({std::size_t{0} - 1}); },
               "ValueError: Shape: 18446744073709551615 does not fit in 63 bits");
}

TEST_CASE("a shape whose byte count overflows is refused, however it arises", "[limits]") {
  constexpr int64_t big = int64_t{1} << 32, longest = (int64_t{1} << 60) - 1;
  check_refused_everywhere({big, big}, "overflows");
  check_refused_everywhere({big, 0, big}, "overflows");
  check_refused_everywhere({std::numeric_limits<int64_t>::max()}, "overflows");

  const auto line = make({1}).expand({big}), full = make({1}).expand({longest});
  const auto classes = make<int64_t>({0}).expand({big});
  check_shape_error(thrown_by([&] { line.unsqueeze(1) + line; }), "overflows");
  check_shape_error(thrown_by([&] { line.unfold(0, big / 2, 1); }), "overflows");
  check_shape_error(thrown_by([&] { tk::cat({full, full}); }), "overflows");
  check_shape_error(thrown_by([&] { tk::stack({full, full}); }), "overflows");
  check_shape_error(thrown_by([&] { tk::pad(full, {longest, longest}); }), "overflows");
  check_shape_error(thrown_by([&] { tk::pad(line.unsqueeze(1), {0, big}); }), "overflows");
  check_shape_error(thrown_by([&] { tk::one_hot(classes, big); }), "overflows");
  check_shape_error(thrown_by([&] { tk::index_select(line.unsqueeze(1), 1, classes); }), "overflows");
}

TEST_CASE("rank 9 is refused, however it arises", "[limits]") {
  const tk::Shape ones(std::vector<int>(8, 1));
  const auto x = make<float>({1}, ones);
  const char* const refusal = "ShapeError: Shape: a rank above 8 is not supported";
  check_thrown([] { tk::empty<float>({1, 1, 1, 1, 1, 1, 1, 1, 1}); }, refusal);
  check_thrown([&] { x.reshape(std::vector<int>(9, 1)); }, refusal);
  check_thrown([&] { x.unsqueeze(-1); }, refusal);
  check_thrown([&] { x.unfold(0, 1, 1); }, refusal);
  check_thrown([&] { tk::stack({x, x}); }, refusal);
  check_thrown([&] { tk::one_hot(make<int64_t>({0}, ones), 2); }, refusal);
}

TEST_CASE("a program can go on after running out of host memory", "[limits]") {
  const auto x = make({1, 2});
  const auto vast = x.expand({int64_t{1} << 57, 2});
  const char* const refusal = "DeviceError: cpu: out of memory while allocating 1152921504606846976 bytes";
  auto y = x;
  check_thrown([&] { y = vast + vast; }, refusal);
  check_thrown([&] { vast.to_vector(); }, refusal);
  CHECK(y.data() == x.data());
  check_equal(x + y, {2, 4});
}

#if defined(__GLIBC__) && __GLIBC__ * 100 + __GLIBC_MINOR__ >= 233
TEST_CASE("a million small evaluations take no more memory than the first few", "[limits]") {
  const auto one = make<float>(Values(6, 1), {2, 3}), counter = make<float>(Values(6), {2, 3});
  const auto column_sums = make(Values(3));
  const auto evaluate = [&](int count) {
    for (int i = 0; i < count; ++i) {
      counter.assign(tk::eval(counter + one));
      if (i % 16 != 0) continue;
      // These need a plan, and the second a temporary.
      column_sums.assign(tk::sum(counter, 0));
      counter.assign(counter.flip(1));
    }
    const auto heap = mallinfo2();
    return heap.uordblks + heap.hblkhd;
  };
  const std::size_t settled = evaluate(10'000);
  // The heap counts the freed blocks that it caches. One leaked block a plan would come to a megabyte.
  CHECK(evaluate(490'000) <= settled + 65536);
  check_equal(counter, Values(6, 500'000));
}
#endif

}  // namespace
