// The expected texts are what PyTorch 2.13 prints, less the "torch." before a type.

#include <cstdint>
#include <limits>
#include <numeric>
#include <sstream>
#include <string>
#include <vector>

#include <catch2/catch_test_macros.hpp>
#include <fmt/ranges.h>

#include <tensorkit/format.hpp>
#include <tensorkit/tensorkit.hpp>

#include "support/values.hpp"

namespace tk = tensorkit;

namespace {

using testing::inf;
constexpr double not_a_number = std::numeric_limits<double>::quiet_NaN();

template <class T>
std::string text(const std::vector<T>& values) {
  return tk::to_string(tk::from_vector(values, {values.size()}));
}

std::string floats(const std::vector<double>& values) { return text(std::vector<float>(values.begin(), values.end())); }

/// 0, 1, 2 and so on, in the given shape.
template <class T>
tk::Tensor<T> counting(const tk::Shape& shape) {
  std::vector<T> values(static_cast<std::size_t>(shape.numel()));
  std::iota(values.begin(), values.end(), T{0});
  return tk::from_vector(values, shape);
}

}  // namespace

TEST_CASE("the floats of a tensor share one notation and width", "[print]") {
  CHECK(floats({1.5, -22.25, 0}) == "tensor([  1.5000, -22.2500,   0.0000])");
  CHECK(floats({1, -200, 0}) == "tensor([   1., -200.,    0.])");
  CHECK(floats({1, 1001}) == "tensor([1.0000e+00, 1.0010e+03])");
  CHECK(floats({0.5, 1000}) == "tensor([5.0000e-01, 1.0000e+03])");
  CHECK(floats({5e-05, 0.0001}) == "tensor([5.0000e-05, 1.0000e-04])");
  CHECK(floats({200000000.0}) == "tensor([2.0000e+08])");
  CHECK(floats({0, -0.0}) == "tensor([0., -0.])");
  CHECK(floats({not_a_number, -inf, 1}) == "tensor([nan, -inf, 1.])");
  CHECK(floats({inf, -not_a_number, 0.5}) == "tensor([   inf,    nan, 0.5000])");
  CHECK(floats({not_a_number, 1e-05, 0}) == "tensor([       nan, 1.0000e-05, 0.0000e+00])");
}

TEST_CASE("integers and bools are aligned to the right", "[print]") {
  CHECK(text<std::int64_t>({1, -20, 300}) == "tensor([  1, -20, 300])");
  CHECK(text<std::int8_t>({65, -128}) == "tensor([  65, -128], dtype=int8)");
  CHECK(text<std::uint64_t>({18446744073709551615U}) == "tensor([18446744073709551615], dtype=uint64)");
  CHECK(text<bool>({true, false}) == "tensor([ True, False])");
}

TEST_CASE("the type is named unless the values imply it", "[print]") {
  CHECK(text<double>({0.1, 2}) == "tensor([0.1000, 2.0000], dtype=float64)");
  CHECK(text<tk::half>({0.1, 2}) == "tensor([0.1000, 2.0000], dtype=float16)");
  CHECK(text<tk::bfloat16>({0.1, 2}) == "tensor([0.1001, 2.0000], dtype=bfloat16)");
  CHECK("\n" + tk::to_string(counting<int>({18})) == R"(
tensor([ 0,  1,  2,  3,  4,  5,  6,  7,  8,  9, 10, 11, 12, 13, 14, 15, 16, 17],
       dtype=int32))");
}

TEST_CASE("0-d, empty and undefined tensors print", "[print]") {
  CHECK(tk::to_string(counting<float>({})) == "tensor(0.)");
  CHECK(tk::to_string(tk::empty<float>({0})) == "tensor([])");
  CHECK(tk::to_string(tk::empty<std::int64_t>({0, 3})) == "tensor([], size=(0, 3), dtype=int64)");
  CHECK(tk::to_string(tk::Tensor<float>()) == "tensor(undefined)");
}

TEST_CASE("dimensions nest, and long rows wrap", "[print]") {
  CHECK("\n" + tk::to_string(counting<float>({2, 2, 3})) == R"(
tensor([[[ 0.,  1.,  2.],
         [ 3.,  4.,  5.]],

        [[ 6.,  7.,  8.],
         [ 9., 10., 11.]]]))");
  CHECK("\n" + tk::to_string(counting<std::int64_t>({2, 20})) == R"(
tensor([[ 0,  1,  2,  3,  4,  5,  6,  7,  8,  9, 10, 11, 12, 13, 14, 15, 16, 17,
         18, 19],
        [20, 21, 22, 23, 24, 25, 26, 27, 28, 29, 30, 31, 32, 33, 34, 35, 36, 37,
         38, 39]]))");
}

TEST_CASE("a large tensor is summarised, and only what is shown decides the format", "[print]") {
  CHECK(tk::to_string(counting<std::int64_t>({1001})) == "tensor([   0,    1,    2,  ...,  998,  999, 1000])");
  CHECK("\n" + tk::to_string(counting<std::int64_t>({40, 30}).transpose(0, 1)) == R"(
tensor([[   0,   30,   60,  ..., 1110, 1140, 1170],
        [   1,   31,   61,  ..., 1111, 1141, 1171],
        [   2,   32,   62,  ..., 1112, 1142, 1172],
        ...,
        [  27,   57,   87,  ..., 1137, 1167, 1197],
        [  28,   58,   88,  ..., 1138, 1168, 1198],
        [  29,   59,   89,  ..., 1139, 1169, 1199]]))");
  CHECK("\n" + tk::to_string(counting<std::int64_t>({3, 2, 4}), {.threshold = 5, .edgeitems = 1}) == R"(
tensor([[[ 0,  ...,  3],
         [ 4,  ...,  7]],

        ...,

        [[16,  ..., 19],
         [20,  ..., 23]]]))");
  std::vector<float> ones(2000, 1);
  ones[1000] = 1e-9F;
  CHECK(text(ones) == "tensor([1., 1., 1.,  ..., 1., 1., 1.])");
  CHECK(tk::to_string(counting<float>({1}).expand({std::int64_t{1} << 40})) ==
        "tensor([0., 0., 0.,  ..., 0., 0., 0.])");
}

TEST_CASE("a device other than the CPU is named", "[print]") {
  const tk::Shape shape{2};
  const tk::PrintOptions options;
  const tk::detail::PrintCells cells = tk::detail::format_reals({1, 2}, options);
  CHECK(tk::detail::PrintLayout(shape, cells, options).finish("float64", "cuda:1") ==
        "tensor([1., 2.], device='cuda:1', dtype=float64)");
}

TEST_CASE("options that make no sense are refused", "[print]") {
  const auto x = counting<float>({2});
  CHECK_THROWS_AS(tk::to_string(x, {.precision = -1}), tk::ValueError);
  CHECK_THROWS_AS(tk::to_string(x, {.precision = 101}), tk::ValueError);
  CHECK_THROWS_AS(tk::to_string(x, {.edgeitems = 0}), tk::ValueError);
}

TEST_CASE("streams take tensors and expressions", "[print]") {
  const auto x = counting<float>({2});
  const tk::Tensor<const float> read_only = x;
  std::ostringstream stream;
  stream << read_only << ' ' << x + 0.5;
  CHECK(stream.str() == "tensor([0., 1.]) tensor([0.5000, 1.5000])");
}

TEST_CASE("fmt takes tensors, expressions, shapes and 16-bit floats", "[print]") {
  const auto x = counting<float>({2});
  CHECK(fmt::format("{}", x) == "tensor([0., 1.])");
  CHECK(fmt::format("{:.2}", x + 0.5) == "tensor([0.50, 1.50])");
  CHECK(fmt::format("{:.1e}", x + 0.5) == "tensor([5.0e-01, 1.5e+00])");
  CHECK(fmt::format("{:.5f}", x + 0.00001) == "tensor([0.00001, 1.00001])");
  CHECK(fmt::format("{:>7}", tk::Shape{2, 3}) == " [2, 3]");
  CHECK(fmt::format("{} {:.2f}", tk::half(1.5), tk::bfloat16(-2)) == "1.5 -2.00");
  for (const char* format : {"{:d}", "{:.}", "{:.999}"}) {
    CHECK_THROWS_AS(fmt::format(fmt::runtime(format), x), fmt::format_error);
  }
}
