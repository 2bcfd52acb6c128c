// What evaluating means: rebinding, ownership, aliasing, rounding, wrapping and checks.

#include <cstdint>
#include <limits>
#include <tuple>
#include <type_traits>
#include <vector>

#include "support/plain_array.hpp"
#include "support/testing.hpp"
#include "support/thrown.hpp"

namespace {

using namespace testing;
using tk::Shape;

TEST_CASE("= rebinds a name, while assign and the compound operators write through", "[assign]") {
  auto y = make({1, 2});
  const auto other = y;
  y = y + y;
  check_equal(y, {2, 4});
  check_equal(other, {1, 2});
  y = other;
  y += y;
  y *= make({3});
  y -= other[0].clone();
  y /= 2;
  CHECK(y.data() == other.data());
  check_equal(other, {0, 3});

  const auto matrix = make<float>({0, 0, 0, 0, 0, 0}, {3, 2});
  matrix.assign(y);
  matrix[1].assign(7);
  matrix.select(1, 0).slice(0, 0, 3, 2) += make({1, 2});
  matrix.narrow(0, 0, 0).assign(y);
  check_equal(matrix, {1, 3, 7, 7, 2, 3});
}

auto ratio_of_locals() {
  const auto t = make({1, 3});
  const float c = 1;
  return t / (t + c);
}

TEST_CASE("an expression owns its operands, and if it is live reads them when it is evaluated", "[assign]") {
  const auto ratio = ratio_of_locals();
  const auto in_their_place = make({9, 9});
  check_equal(ratio, {0.5, 0.75});

  auto x = make({2, 4});
  int divisor = 2;
  const auto half = tk::live(x / divisor);
  divisor = 100;
  x.assign(make({6, 8}));
  x = in_their_place;
  check_equal(half, {3, 4});
}

TEST_CASE("an output may overlap an input", "[assign]") {
  const auto a = make<float>({1, 2, 3, 4, 5, 6, 7, 8, 9}, {3, 3});
  a += a.transpose(0, 1);
  check_equal(a, {2, 6, 10, 6, 10, 14, 10, 14, 18});

  const auto v = make({1, 2, 4, 8});
  v.slice(0, 1) += v.slice(0, 0, -1);
  check_equal(v, {1, 3, 6, 12});

  const auto operand = make({2, 3});
  operand.assign(tk::addcmul(make({10, 10}), operand, make({4, 5})));
  check_equal(operand, {18, 25});

  // Overlap is judged by address, not by handle.
  v.assign(tk::from_blob(v.data() + 3, {4}, {-1}, backend));
  check_equal(v, {12, 6, 3, 1});
}

/// A view of an n by n matrix. They all have one type, so their many pairings share a few kernels.
using View = Tensor<float> (*)(const Tensor<float>&);

const View outputs[] = {
    [](const Tensor<float>& m) { return m.narrow(0, 0, m.size(0) / 2).narrow(1, 0, m.size(0) / 2); },
    [](const Tensor<float>& m) { return m.narrow(0, 1, m.size(0) / 2).narrow(1, 1, m.size(0) / 2); },
    [](const Tensor<float>& m) { return m.narrow(0, 0, m.size(0) / 2).narrow(1, 0, m.size(0) / 2).transpose(0, 1); },
    [](const Tensor<float>& m) { return m.slice(0, 0, tk::end, 2).slice(1, 0, tk::end, 2); },
    [](const Tensor<float>& m) { return m.slice(0, 0, tk::end, 2).slice(1, 1, tk::end, 2).flip({0, 1}); },
    [](const Tensor<float>& m) { return m.view({4, m.size(0) / 2, -1})[1]; },
};

/// `write(m, inputs)` must leave in `m` the same whether `inputs` is a copy of `m` or `m` itself.
template <class Write>
void check_as_if_read_first(const Tensor<float>& start, const Write& write) {
  const auto apart = start.clone(), aliased = start.clone();
  write(apart, start);
  write(aliased, aliased);
  CHECK(tk::sum(aliased != apart).item() == 0);
}

TEST_CASE("a write behaves as if every input had been read first", "[assign]") {
  for (const int n : {6, 400}) {
    const auto start = PlainArray::random({n, n}).tensor();
    for (const View& to : outputs) {
      for (const View& from : outputs) {
        CAPTURE(n, &to - outputs, &from - outputs);
        const auto check = [&](const auto& write) { check_as_if_read_first(start, write); };
        using M = const Tensor<float>&;
        check([&](M m, M in) { to(m).assign(from(in)); });
        check([&](M m, M in) { to(m).assign(to(in) + from(in)); });
        check([&](M m, M in) { to(m).assign(to(in) + from(in)[1]); });
        check([&](M m, M in) { to(m).assign(tk::roll(from(in), 1, 1)); });
        check([&](M m, M in) { to(m).assign((to(in) + from(in)).reshape({-1}).view(to(m).shape()).flip(0)); });
        for (const int dim : {0, 1}) {
          check([&](M m, M in) { to(m).assign(to(in) - tk::sum(from(in), dim, tk::keepdim)); });
          check([&](M m, M in) { to(m).assign(to(in) - tk::sum(from(in), dim)); });
          check([&](M m, M in) { to(m)[0].assign(tk::sum(from(in), dim)); });
          // Each output reads the other, directly and through a reduction.
          check([&](M m, M in) {
            tk::assign(tk::tie(to(m).slice(0, 1), to(m)[0]), from(in).slice(0, 1) - tk::sum(to(in), dim),
                       tk::sum(from(in), dim));
          });
        }
      }
    }
  }
}

TEST_CASE("several outputs are written as if at once", "[assign]") {
  for (const int n : {3, 100001}) {
    const Values first = noise(n, 1), second = noise(n, 2), third = noise(n, 3);
    const auto a = make(first), b = make(second), c = make(third);
    tk::assign(tk::tie(a, b), b, a);
    check_equal(a, second);
    check_equal(b, first);
    tk::assign(tk::tie(a, b, c), b, c, a);
    check_equal(a, first);
    check_equal(b, third);
    check_equal(c, second);
    tk::assign(tk::tie(a, b.flip(0)), b.flip(0), a);
    check_equal(a, Values(third.rbegin(), third.rend()));
    check_equal(b, Values(first.rbegin(), first.rend()));
  }

  const auto m = make<float>({1, 2, 3, 4, 5, 6}, {2, 3});
  tk::assign(tk::tie(m.select(1, 0), m.slice(1, 1)), m.select(1, 2), m[1][0]);
  check_equal(m, {3, 4, 4, 6, 4, 4});

  const auto where = make<std::int64_t>({9, 9});
  tk::assign(tk::tie(m.select(1, 2), where), tk::min(m, 1));
  check_equal(m, {3, 4, 3, 6, 4, 4});
  check_equal(where, {0, 1});
}

TEST_CASE("overlap is seen between elements of different sizes", "[assign]") {
  const Values values = noise(100000);
  const auto wide = make(values);
  const auto narrow = tk::from_blob(reinterpret_cast<tk::half*>(wide.data()), wide.shape(), backend);
  narrow.assign(wide);
  check_equal(narrow, values);
  wide.assign(narrow);
  check_equal(wide, values);
}

TEST_CASE("a call that fails a check says why, and writes nothing", "[assign]") {
  const auto x = make<float>({1, 2, 3, 4, 5, 6}, {2, 3});
  const auto y = make({7, 8, 9});
  const auto bytes = make<std::int8_t>({1});
  check_thrown([&] { x += make<float>(Values(12), {4, 3}); },
               "ShapeError: add: shapes [2, 3] and [4, 3] do not broadcast (dimension 0: 2 against 4)");
  check_thrown([&] { x.narrow(0, 0, 1) += x; },
               "ShapeError: assign: shape [2, 3] does not broadcast to [1, 3] (dimension 0: 2 against 1)");
  check_thrown([&] { tk::assign(tk::tie(x, y), y, x); },
               "ShapeError: assign: shape [2, 3] does not broadcast to [3], whose rank is lower");
  check_thrown([&] { y.expand({2, 3}).assign(x); },
               "ValueError: assign: the output, of shape [2, 3] and strides [0, 1], overlaps itself");
  check_thrown([&] { tk::assign(tk::tie(x, y.unfold(0, 2, 1)), y, x[0][0]); },
               "ValueError: assign: the output, of shape [2, 2] and strides [1, 1], overlaps itself");
  check_thrown([&] { tk::assign(tk::tie(x[0], x.select(1, 2)), y, y[0]); },
               "ValueError: assign: outputs 0 and 1 overlap");
  check_thrown([&] { bytes.assign(128); }, "ValueError: assign: 128 does not fit in int8");
  check_equal(x, {1, 2, 3, 4, 5, 6});
  check_equal(y, {7, 8, 9});
  check_equal(bytes, {1});
}

TEST_CASE("16-bit floats are rounded only by eval, assign and cast", "[assign]") {
  const auto big = make<tk::half>(Values(67, 2048)), one = make<tk::half>(Values(67, 1));
  // In half, 2048 + 1 is 2048. The reshape makes the sum pass through a temporary.
  const auto [whole, staged, cast] =
      tk::eval(big + one - big, (big + one).reshape({67}).flip(0) - big, tk::cast<tk::half>(big + one) - big);
  check_equal(whole, Values(67, 1));
  check_equal(staged, Values(67, 1));
  check_equal(cast, Values(67, 0));

  const auto wide = make(Values(67, 0));
  wide.assign(big + one);
  check_equal(wide, Values(67, 2049));
}

TEST_CASE("a contiguous map, which needs no plan, gives the bits of a strided one", "[assign]") {
  for (const int count : {1, 3, 16, 67, 5000}) {
    CAPTURE(count);
    const Values values = noise(2 * count + 2);
    const auto memory = make<tk::half>(values);
    const auto spread = memory.slice(0, 1, 2 * count + 1, 2);
    const auto packed = make<tk::half>(values_of(spread));
    const auto formula = [](const auto& x) { return tk::exp(x) * x; };
    const Values expected = values_of(formula(spread));
    check_equal(formula(packed), expected);
    check_equal(packed.assign(formula(packed)), expected);

    // One place further on, the output overlaps its input without being it.
    const auto behind = memory.narrow(0, 0, count), ahead = memory.narrow(0, 1, count);
    const Values shifted = values_of(formula(behind));
    check_equal(ahead.assign(formula(behind)), shifted);
  }
}

TEST_CASE("no value is undefined behaviour", "[assign]") {
  constexpr double least = std::numeric_limits<int>::min(), most = std::numeric_limits<int>::max();
  const auto repeated = [](const Values& values) {
    return PlainArray::of({67}, [&](Shape i) { return values[static_cast<std::size_t>(i[0]) % values.size()]; });
  };
  const auto a = repeated({most, least, 7, least}).tensor<int>(), b = repeated({1, -1, 0, 0}).tensor<int>();
  const auto [sum, quotient, rest, whole] = tk::eval(a + b, tk::trunc_divide(a, b), tk::remainder(a, b),
                                                     tk::cast<int>(repeated({3e9, -inf, testing::nan, -2.9}).tensor()));
  check_array(sum, repeated({least, most, 7, least}));
  check_array(quotient, repeated({most, least, 0, 0}));
  check_array(rest, repeated({0}));
  check_array(whole, repeated({most, least, 0, -2}));
}

}  // namespace
