// Making tensors, asking about them, viewing them and converting them.

#include <array>
#include <cstdint>
#include <limits>
#include <stdexcept>
#include <type_traits>
#include <utility>
#include <vector>

#include "support/plain_array.hpp"
#include "support/testing.hpp"
#include "support/thrown.hpp"

namespace {

using namespace testing;
using std::int64_t;
using tk::Shape;

/// 0, 1, 2, ... in row-major order.
Tensor<float> counting(const Shape& shape) { return tk::arange<float>(shape.numel(), backend).view(shape); }

static_assert(holds<float, decltype(any<int>() * 0.5)>);
static_assert(holds<std::int16_t, decltype(any<std::uint8_t>() + any<std::int8_t>())>);
static_assert(holds<float, decltype(any<tk::half>() + any<tk::bfloat16>())>);
static_assert(holds<tk::half, decltype(any<int64_t>() + any<tk::half>())>);
static_assert(holds<double, decltype(any<float>() + any<double>())>);
static_assert(holds<tk::half, decltype(any<tk::half>() * 2.0)>);
static_assert(holds<std::uint8_t, decltype(any<std::uint8_t>() + int64_t{1})>);
static_assert(holds<int64_t, decltype(any<bool>() + 1)>);
static_assert(holds<std::int8_t, decltype(any<bool>() * any<std::int8_t>())>);
static_assert(holds<float, decltype(any<int>() / any<int>())>);
static_assert(holds<bool, decltype(any<int>() < any<float>())>);
static_assert(holds<float, decltype(-any<const float>())>);

static_assert(std::is_convertible_v<Tensor<float>, Tensor<const float>>);
static_assert(!std::is_constructible_v<Tensor<float>, Tensor<const float>>);
static_assert(!std::is_constructible_v<Tensor<double>, Tensor<float>>);
static_assert(std::is_same_v<decltype(any<const float>().data()), const float*>);
static_assert(std::is_same_v<decltype(any<const float>()[0]), Tensor<const float>>);
static_assert(std::is_same_v<decltype(any<const float>().clone()), Tensor<float>>);
static_assert(std::is_same_v<tk::Tensor<float>::backend_type, tk::Cpu>);
static_assert(std::is_base_of_v<std::runtime_error, tk::Error> && std::is_base_of_v<tk::Error, tk::FileError>);

TEST_CASE("a shape is made from mixed integers or a range", "[tensor]") {
  CHECK(to_string(Shape{std::size_t{2}, 3, std::int8_t{4}}) == "[2, 3, 4]");
  CHECK(Shape(std::vector<unsigned>{2, 3}) == Shape(std::array{2L, 3L}));
  CHECK(Shape{}.numel() == 1);
  check_thrown([] { Shape(std::vector<int>(9)); }, "ShapeError: Shape: a rank above 8 is not supported");
  check_thrown([] { Shape({std::size_t{1} << 63}); }, "ValueError: Shape: 9223372036854775808 does not fit in 63 bits");
}

TEST_CASE("factories fill tensors", "[tensor]") {
  check_array(tk::zeros<float>({2, 1}, backend), {{2, 1}, {0, 0}});
  check_array(tk::ones<float>({}, backend), {{}, {1}});
  check_array(tk::full<float>({3}, -2.5, backend), {{3}, {-2.5, -2.5, -2.5}});
  check_array(tk::tensor<float>({{1, 2.5}, {3, 4}}, backend), {{2, 2}, {1, 2.5, 3, 4}});
  check_array(tk::tensor<float>({{1}, {2}}, backend), {{2, 1}, {1, 2}});
  check_array(tk::tensor<float>({7}, backend), {{1}, {7}});
  check_array(tk::tensor<float>(7, backend), {{}, {7}});
  check_array(tk::tensor<float>({}, backend), {{0}, {}});
  check_equal(tk::arange<float>(2, 5, backend), {2, 3, 4});
  check_equal(tk::arange<float>(5, -2, -3, backend), {5, 2, -1});
  check_equal(tk::arange<float>(3, 3, backend), {});
  check_close(tk::arange<float>(0, 1, 0.1, backend), {0, .1, .2, .3, .4, .5, .6, .7, .8, .9});
  check_equal(tk::linspace<float>(-1, 1, 5, backend), {-1, -0.5, 0, 0.5, 1});
  check_equal(tk::linspace<float>(3, 9, 1, backend), {3});
  CHECK(tk::linspace<float>(0.1, 0.7, 1000, backend)[-1].item() == 0.7F);

  const auto x = counting({2, 3}).transpose(0, 1);
  CHECK(tk::empty_like(x).strides() == Shape{2, 1});
  check_array(tk::zeros_like(x), {{3, 2}, Values(6, 0)});
  check_array(tk::ones_like(-x), {{3, 2}, Values(6, 1)});
  check_array(tk::full_like(x, 4), {{3, 2}, Values(6, 4)});
}

TEST_CASE("factories refuse bad arguments", "[tensor]") {
  check_thrown([] { tk::empty<float>({2, -1}, backend); }, "ShapeError: empty: shape [2, -1] has a negative extent");
  check_thrown([] { tk::empty<float>({1L << 31, 1L << 31}, backend); },
               "ShapeError: empty: shape [2147483648, 2147483648] is too large: its size in bytes overflows");
  check_thrown([] { tk::empty<float>({1L << 58}); },
               "DeviceError: cpu: out of memory while allocating 1152921504606846976 bytes");
  check_thrown([] { tk::tensor<std::uint8_t>({1, 256}, backend); }, "ValueError: tensor: 256 does not fit in uint8");
  check_thrown([] { tk::tensor<float>({{1, 2}, {3}}, backend); },
               "ShapeError: tensor: the list mixes shapes [2] and [1]");
  check_thrown([] { make<float>({1, 2, 3}, {2, 2}); }, "ShapeError: from_vector: 3 values do not fill shape [2, 2]");
  check_thrown([] { tk::arange<float>(0, 5, 0, backend); }, "ValueError: arange: steps of 0 do not lead from 0 to 5");
  check_thrown([] { tk::arange<float>(5, 0, backend); }, "ValueError: arange: steps of 1 do not lead from 5 to 0");
  check_thrown([] { tk::arange<std::int8_t>(0, 300, 1, backend); },
               "ValueError: arange: 299.000000 does not fit in int8");
  check_thrown([] { tk::linspace<float>(0, 1, -1, backend); },
               "ValueError: linspace: the number of steps is negative: -1");
}

TEST_CASE("from_blob borrows memory, and calls its deleter after the last use", "[tensor]") {
  const auto owner = counting({6});
  check_array(tk::from_blob(owner.data(), {2, 3}, backend), {{2, 3}, {0, 1, 2, 3, 4, 5}});
  check_equal(tk::from_blob(owner.data() + 5, {2, 2}, {-1, -3}, backend), {5, 2, 4, 1});

  int deleted = 0;
  {
    const auto negated = -tk::from_blob(owner.data(), {2}, backend, [&](float*) { ++deleted; })[1];
    CHECK(negated.item() == -1);
    CHECK(deleted == 0);
  }
  CHECK(deleted == 1);

  const float host[] = {1, 2, 3};
  const tk::Tensor<const float> borrowed = tk::from_blob(host, {3});
  CHECK(borrowed.data() == host);
  // Braces are strides, even where they could make a Cpu.
  CHECK(tk::from_blob(host, {3}, {1}).strides() == Shape{1});
  CHECK(tk::from_blob(host, {3}, {0}).strides() == Shape{0});
  check_thrown([&] { tk::from_blob(host, {3}, {1, 1}); }, "ShapeError: from_blob: strides [1, 1] do not fit shape [3]");
  check_thrown([] { tk::from_blob(static_cast<int*>(nullptr), {1}); }, "ValueError: from_blob: the pointer is null");
}

template <class T>
void check_holds_its_extremes() {
  using Limits = std::numeric_limits<T>;
  const std::vector<T> values{Limits::lowest(), T(1), Limits::max()};
  const auto x = tk::from_vector(values, {3}, backend);
  const bool kept = x.to_vector() == values && x.flip(0).to_vector() == std::vector<T>(values.rbegin(), values.rend());
  CHECK(kept);
}

template <class... Ts>
void check_hold_their_extremes() {
  (check_holds_its_extremes<Ts>(), ...);
}

TEST_CASE("every element type keeps its values", "[tensor]") {
  check_hold_their_extremes<bool, std::int8_t, std::int16_t, std::int32_t, int64_t, std::uint8_t, std::uint16_t,
                            std::uint32_t, std::uint64_t, tk::half, tk::bfloat16, float, double>();
}

TEST_CASE("tensors and expressions answer questions", "[tensor]") {
  const auto x = counting({2, 3, 4});
  const auto e = -x;
  CHECK((x.dim() == 3 && x.numel() == 24 && x.size(-1) == 4 && x.stride(0) == 12 && x.backend() == backend));
  CHECK((e.dim() == 3 && e.numel() == 24 && e.size(-2) == 3 && e.shape() == x.shape() && e.backend() == backend));
  CHECK(x.is_contiguous());
  CHECK(x.narrow(0, 1, 1).transpose(0, 1).is_contiguous());
  CHECK(!x.narrow(2, 0, 3).is_contiguous());
  CHECK(e[1][-1][0].item() == -20);
  check_thrown([&] { x.size(3); }, "IndexError: size: dimension 3 is out of range for rank 3");
  check_thrown([&] { x[0][0][0].stride(0); }, "IndexError: stride: dimension 0 is out of range for rank 0");
  check_thrown([&] { e.item(); }, "ShapeError: item: shape [2, 3, 4] has 24 elements, not 1");

  const tk::Tensor<float> host = x.to(tk::Cpu{}).flip(1);
  host(1, 0, 2) = 99;
  CHECK((host.at(-1, 0, -2) == 99 && host(0, 0, 1) == 9 && host[1][0][2]() == 99));
  check_thrown([&] { host.at(0, 3, 0); }, "IndexError: at: index 3 is out of range for dimension 1 of shape [2, 3, 4]");
  check_thrown([&] { host.at(0, 0); }, "IndexError: at: index [0, 0] does not fit shape [2, 3, 4]");
}

TEST_CASE("a tensor that is not defined is refused", "[tensor]") {
  const Tensor<float> none;
  CHECK(!none.defined());
  check_thrown([&] { -none; }, "ValueError: neg: a tensor is not defined");
  check_thrown([&] { none.assign(1); }, "ValueError: assign: a tensor is not defined");
  check_thrown([&] { none.to_vector(); }, "ValueError: to_vector: the tensor is not defined");
  check_thrown([&] { none.flip(0); }, "ValueError: view: the tensor is not defined");
}

/// `x` is [2, 3, 4], and counts in row-major order. Each view is given by its shape, first element and steps.
template <class E>
void check_views(const E& x) {
  const auto check = [](const auto& view, const Shape& shape, int64_t first, const Shape& steps) {
    check_array(view, PlainArray::of(shape, [&](Shape index) {
                  int64_t value = first;
                  for (int d = 0; d < shape.size(); ++d) value += index[d] * steps[d];
                  return static_cast<double>(value);
                }));
  };
  check(x.select(1, -1), {2, 4}, 8, {12, 1});
  check(x[1], {3, 4}, 12, {4, 1});
  check(x[1][2][3], {}, 23, {});
  check(x.narrow(-1, -3, 2), {2, 3, 2}, 1, {12, 4, 1});
  check(x.narrow(1, 3, 0), {2, 0, 4}, 0, {});
  check(x.slice(2, 1), {2, 3, 3}, 1, {12, 4, 1});
  check(x.slice(2, -99, 99, 3), {2, 3, 2}, 0, {12, 4, 3});
  check(x.slice(1, 1, tk::end, tk::end), {2, 1, 4}, 4, {12, 0, 1});
  check(x.slice(1, 2, 1), {2, 0, 4}, 0, {});
  check(x.transpose(0, -1), {4, 3, 2}, 0, {1, 4, 12});
  check(x.permute({1, -1, 0}), {3, 4, 2}, 0, {4, 1, 12});
  check(x.unsqueeze(-1).unsqueeze(1), {2, 1, 3, 4, 1}, 0, {12, 0, 4, 1, 0});
  check(x.unsqueeze(-1).unsqueeze(1).squeeze(), {2, 3, 4}, 0, {12, 4, 1});
  check(x.unsqueeze(-1).unsqueeze(1).squeeze({0, 1}), {2, 3, 4, 1}, 0, {12, 4, 1, 0});
  check(x.narrow(1, 1, 1).squeeze(-2), {2, 4}, 4, {12, 1});
  check(x.narrow(1, 1, 1).expand({2, -1, 5, 4}), {2, 2, 5, 4}, 4, {0, 12, 0, 1});
  check(x.flip(1), {2, 3, 4}, 8, {12, -4, 1});
  check(x.flip({0, 2}).slice(2, 1, tk::end, 2), {2, 3, 2}, 14, {-12, 4, -2});
  check(x.unfold(2, 2, 2), {2, 3, 2, 2}, 0, {12, 4, 2, 1});
  check(x.unfold(1, 2, 1), {2, 2, 4, 2}, 0, {12, 4, 1, 4});
  check(x.view({-1, 2}), {12, 2}, 0, {2, 1});
  check(x.slice(2, 0, 4, 2).view({12}), {12}, 0, {2});
  check(x.reshape({4, -1}).transpose(0, 1), {6, 4}, 0, {1, 6});
  check(x.flatten(1), {2, 12}, 0, {12, 1});
  check(x[1][1][1].flatten(), {1}, 17, {0});
  check(x.narrow(1, 0, 0).reshape({0, 5}), {0, 5}, 0, {});
  check(x.transpose(1, 2).flatten().slice(0, 1, 12, 3), {4}, 4, {1});
  check(x.transpose(0, 2).reshape({2, 2, 3, 2}).flip(0), {2, 2, 3, 2}, 2, {-2, 1, 4, 12});
  check_equal(x[0].transpose(0, 1).reshape({3, 4}), {0, 4, 8, 1, 5, 9, 2, 6, 10, 3, 7, 11});
}

TEST_CASE("tensors and expressions have the same views", "[tensor]") {
  const auto x = counting({2, 3, 4});
  check_views(x);
  check_views(-tk::eval(-x));
  check_views(tk::sum(x.unsqueeze(2).expand({2, 3, 1, 4}), 2));
}

TEST_CASE("views share memory, and copies do not", "[tensor]") {
  const auto x = counting({2, 3});
  const auto turned = x.transpose(0, 1);
  CHECK((turned.data() == x.data() && turned.strides() == Shape{1, 3}));
  CHECK((x.flip(1).data() == x.data() + 2 && x.flip(1).strides() == Shape{3, -1}));
  CHECK((x.reshape({3, 2}).data() == x.data() && x.flatten().data() == x.data() && x.contiguous().data() == x.data()));
  CHECK(turned.reshape({3, 1, 2}).data() == x.data());
  CHECK((turned.flatten().data() != x.data() && x.clone().data() != x.data() && tk::eval(x).data() != x.data()));
  CHECK(turned.contiguous().strides() == Shape{2, 1});

  const Tensor<const float> read_only = x;
  const auto copy = read_only.clone();
  const auto lazy = (-x).transpose(0, 1).flatten();
  turned[1].assign(9);
  check_equal(read_only, {0, 9, 2, 3, 9, 5});
  check_equal(copy, {0, 1, 2, 3, 4, 5});
  check_equal(tk::live(lazy), {0, -3, -9, -9, -2, -5});
}

TEST_CASE("views refuse bad arguments", "[tensor]") {
  const auto x = counting({2, 3});
  check_thrown([&] { x[-3]; }, "IndexError: select: index -3 is out of range for dimension 0 of shape [2, 3]");
  check_thrown([&] { x.select(2, 0); }, "IndexError: select: dimension 2 is out of range for rank 2");
  check_thrown([&] { x.narrow(1, 2, 2); },
               "IndexError: narrow: length 2 from 2 is out of range for dimension 1 of shape [2, 3]");
  check_thrown([&] { x.slice(0, 0, 2, -1); },
               "ValueError: slice: step must be positive, not -1; flip reverses a dimension");
  check_thrown([&] { x.transpose(0, -3); }, "IndexError: transpose: dimension -3 is out of range for rank 2");
  check_thrown([&] { x.permute({0}); }, "ShapeError: permute: order [0] does not list each dimension of shape [2, 3]");
  check_thrown([&] { x.permute({1, -1}); }, "ValueError: permute: dimension 1 appears twice in [1, -1]");
  check_thrown([&] { x.expand({4, 3}); },
               "ShapeError: expand: shape [2, 3] does not broadcast to [4, 3] (dimension 0: 2 against 4)");
  check_thrown([&] { x.unfold(1, 4, 1); },
               "ShapeError: unfold: a window of 4 does not fit dimension 1 of shape [2, 3]");
  check_thrown([&] { x.flatten(1, 0); }, "ValueError: flatten: dimension 1 comes after dimension 0");
  check_thrown([&] { x.reshape({-1, -1}); }, "ShapeError: reshape: shape [-1, -1] has more than one -1");
  check_thrown([&] { (-x).reshape({4, -1}); },
               "ShapeError: reshape: shape [2, 3] has 6 elements, which do not make shape [4, -1]");
  check_thrown([&] { x.transpose(0, 1).view({6}); },
               "ShapeError: view: shape [3, 2] with strides [1, 3] cannot be seen as [6] without a copy; use reshape");
}

TEST_CASE("rank 0, rank 8 and empty tensors work like any other", "[tensor]") {
  const auto one = tk::tensor<float>(3, backend);
  check_array(one + one, {{}, {6}});
  check_array(one.transpose(0, -1).flip(0).squeeze(0), {{}, {3}});
  check_array(one + counting({2}), {{2}, {3, 4}});
  check_array(counting({0, 1}) + counting({3}), {{0, 3}, {}});

  const Shape shape{2, 3, 2, 2, 3, 2, 2, 2};
  const auto plain = PlainArray::random(shape);
  const auto x = plain.tensor();
  check_array(x.permute({7, 4, 5, 0, 1, 6, 2, 3}) + x.flip({0, 4}), PlainArray::of(shape, [&](Shape i) {
                return plain[{i[3], i[4], i[6], i[7], i[1], i[2], i[5], i[0]}] +
                       plain[{1 - i[0], i[1], i[2], i[3], 2 - i[4], i[5], i[6], i[7]}];
              }));
  check_thrown([&] { x.unsqueeze(0); }, "ShapeError: Shape: a rank above 8 is not supported");
}

TEST_CASE("tensors move between back ends", "[tensor]") {
  const auto x = counting({2, 3});
  CHECK(x.transpose(0, 1).to(backend).data() == x.data());
  check_array(x.transpose(0, 1).to(tk::Cpu{}).to(backend), {{3, 2}, {0, 3, 1, 4, 2, 5}});
  check_array(x.narrow(0, 0, 0).to(tk::Cpu{}).to(backend), {{0, 3}, {}});

  const auto pinned = x.to(tk::Cpu{.pinned = true});
  CHECK((pinned.backend().pinned && pinned.to(tk::Cpu{}).data() == pinned.data()));
  tk::copy(pinned, -x);
  tk::synchronize(backend);
  CHECK(pinned(1, 2) == -5);
  tk::copy(x.flip(1), pinned[1]);
  check_equal(x, {-5, -4, -3, -5, -4, -3});
  check_thrown([&] { tk::copy(x[0], pinned); },
               "ShapeError: copy: shape [2, 3] does not broadcast to [3], whose rank is lower");
}

}  // namespace
