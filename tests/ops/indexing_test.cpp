// Lazy indexing and joining.

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <iterator>
#include <tuple>
#include <vector>

#include "support/plain_array.hpp"
#include "support/testing.hpp"
#include "support/thrown.hpp"

namespace {

using namespace testing;
using std::int64_t;
using tk::PadMode;
using tk::Shape;

Shape with(Shape shape, int dim, int64_t value) {
  shape[dim] = value;
  return shape;
}

int64_t wrapped(int64_t i, int64_t extent) { return (i % extent + extent) % extent; }

PlainArray random_indices(const Shape& shape, int64_t extent) {
  PlainArray indices = PlainArray::random(shape, 7);
  for (double& index : indices.values) index = static_cast<double>(wrapped(std::llround(index * 16) * 37, extent));
  return indices;
}

PlainArray gathered(const PlainArray& x, int dim, const PlainArray& index) {
  return PlainArray::of(index.shape, [&](const Shape& i) { return x[with(i, dim, std::llround(index[i]))]; });
}

PlainArray selected(const PlainArray& x, int dim, const PlainArray& index) {
  return PlainArray::of(with(x.shape, dim, index.shape.numel()),
                        [&](const Shape& i) { return x[with(i, dim, std::llround(index[{i[dim]}]))]; });
}

PlainArray rolled(const PlainArray& x, int64_t shift, int dim) {
  return PlainArray::of(x.shape,
                        [&](const Shape& i) { return x[with(i, dim, wrapped(i[dim] - shift, x.shape[dim]))]; });
}

PlainArray joined(const PlainArray& a, const PlainArray& b, int dim) {
  const int64_t first = a.shape[dim];
  return PlainArray::of(with(a.shape, dim, first + b.shape[dim]),
                        [&](const Shape& i) { return i[dim] < first ? a[i] : b[with(i, dim, i[dim] - first)]; });
}

/// The same values, column by column and backwards in memory.
Tensor<float> scrambled(const PlainArray& x) {
  return x.tensor().transpose(0, -1).flip(0).contiguous().flip(0).transpose(0, -1);
}

TEST_CASE("gather, index_select and roll work along any dimension", "[indexing]") {
  for (const Shape& shape : {Shape{3, 4, 5}, Shape{1, 130, 67}, Shape{300, 2, 70}}) {
    const auto plain = PlainArray::random(shape);
    for (const auto& x : {plain.tensor(), scrambled(plain)}) {
      for (int dim = 0; dim < 3; ++dim) {
        CAPTURE(shape, x.strides(), dim);
        for (const int count : {0, 1, 9}) {
          // The index may be shorter in the other dimensions too.
          const int next = (dim + 1) % 3;
          const auto index = random_indices(with(with(shape, dim, count), next, (shape[next] + 1) / 2), shape[dim]);
          check_array(tk::gather(x, dim - 3, index.tensor<int64_t>()), gathered(plain, dim, index));
          const auto list = random_indices({count}, shape[dim]);
          check_array(tk::index_select(x, dim, list.tensor<int>()), selected(plain, dim, list));
        }
        for (const int shift : {0, 2, -1001}) check_array(tk::roll(x, shift, dim), rolled(plain, shift, dim));
      }
    }
  }
}

TEST_CASE("roll takes several dimensions, or none", "[indexing]") {
  const auto plain = PlainArray::random({4, 5});
  const auto x = scrambled(plain);
  check_array(tk::roll(x, {1, -2}, {0, 1}), rolled(rolled(plain, 1, 0), -2, 1));
  check_array(tk::roll(x, {1, 2}, {1, -1}), rolled(plain, 3, 1));
  check_array(tk::roll(x, {3}, {1}), rolled(plain, 3, 1));
  check_array(tk::roll(x, 7), {plain.shape, rolled({{20}, plain.values}, 7, 0).values});
  check_array(tk::roll(x[0][0], 7), {{}, {plain.values[0]}});
  check_array(tk::roll(x.narrow(1, 0, 0), 3, 1), {{4, 0}, {}});
}

TEST_CASE("iota counts, and one_hot marks classes", "[indexing]") {
  check_equal(tk::iota<float>(7, backend).flip(0).slice(0, 1, tk::end, 2), {5, 3, 1});
  CHECK(tk::iota(int64_t{1} << 40, backend)[-1].item() == (int64_t{1} << 40) - 1);
  const auto classes = random_indices({5, 3}, 70);
  check_array(tk::one_hot(classes.tensor<int64_t>(), 70), PlainArray::of({5, 3, 70}, [&](const Shape& i) {
                return classes[{i[0], i[1]}] == static_cast<double>(i[2]);
              }));
}

TEST_CASE("cat and stack join along any dimension", "[indexing]") {
  for (int dim = 0; dim < 3; ++dim) {
    const Shape shape{5, 3, 67};
    const auto a = PlainArray::random(shape, 1), b = PlainArray::random(with(shape, dim, 2), 2);
    for (const int extent : {0, 1, 70}) {
      CAPTURE(dim, extent);
      const auto c = PlainArray::random(with(shape, dim, extent), 3);
      check_array(tk::cat({scrambled(a), c.tensor(), b.tensor()}, dim), joined(joined(a, c, dim), b, dim));
      check_array(tk::cat({c.tensor(), b.tensor(), c.tensor()}, dim - 3), joined(joined(c, b, dim), c, dim));
      check_array(tk::cat(std::vector{a.tensor(), c.tensor(), scrambled(b)}, dim), joined(joined(a, c, dim), b, dim));
    }
  }
  const auto a = make({1, 2}), b = make({3, 4});
  check_array(tk::stack({a, b, a}), {{3, 2}, {1, 2, 3, 4, 1, 2}});
  check_array(tk::stack({a, b, a}, -1), {{2, 3}, {1, 3, 1, 2, 4, 2}});
  check_array(tk::stack({a[0], b[1], a[1]}), {{3}, {1, 4, 2}});
  check_array(tk::stack(std::vector{a, b}, 1), {{2, 2}, {1, 3, 2, 4}});
  const Tensor<float> promoted = tk::cat(std::tuple{make<std::int8_t>({-7}), a / 2});
  check_equal(promoted, {-7, 0.5, 1});
}

TEST_CASE("pad gives what PyTorch does", "[indexing]") {
  const auto x = make({0, 1, 2, 3, 4});
  check_equal(tk::pad(x, {2, 3}), {0, 0, 0, 1, 2, 3, 4, 0, 0, 0});
  check_equal(tk::pad(x, {-1, 2}, PadMode::constant, -inf), {1, 2, 3, 4, -inf, -inf});
  check_equal(tk::pad(x.narrow(0, 0, 0), {1, 1}, PadMode::constant, 7), {7, 7});
  check_equal(tk::pad(x, {2, 3}, PadMode::reflect), {2, 1, 0, 1, 2, 3, 4, 3, 2, 1});
  check_equal(tk::pad(x, {-3, 3}, PadMode::reflect), {3, 4, 3, 2, 1});
  check_equal(tk::pad(x, {2, 3}, PadMode::replicate), {0, 0, 0, 1, 2, 3, 4, 4, 4, 4});
  check_equal(tk::pad(x, {3, -2}, PadMode::replicate), {0, 0, 0, 0, 1, 2});
  check_equal(tk::pad(x, {2, 3}, PadMode::circular), {3, 4, 0, 1, 2, 3, 4, 0, 1, 2});
  check_equal(tk::pad(x, {-1, 2}, PadMode::circular), {1, 2, 3, 4, 1, 2});
  check_equal(tk::pad(x, {3, -2}, PadMode::circular), {0, 1, 2, 0, 1, 2});
  check_equal(tk::pad(x, {-2, -3}, PadMode::circular), {});

  const auto plain = PlainArray::random({2, 40, 67});
  for (const PadMode mode : {PadMode::constant, PadMode::reflect, PadMode::replicate, PadMode::circular}) {
    const auto source = [&](int64_t i, int64_t extent) {
      if (i >= 0 && i < extent) return i;
      return mode == PadMode::reflect     ? (i < 0 ? -i : 2 * (extent - 1) - i)
             : mode == PadMode::replicate ? std::clamp<int64_t>(i, 0, extent - 1)
             : mode == PadMode::circular  ? wrapped(i, extent)
                                          : -1;
    };
    check_array(tk::pad(scrambled(plain), {1, 5, 3, 2}, mode, 9), PlainArray::of({2, 45, 73}, [&](const Shape& i) {
                  const int64_t row = source(i[1] - 3, 40), column = source(i[2] - 1, 67);
                  return row < 0 || column < 0 ? 9 : plain[{i[0], row, column}];
                }));
  }
}

TEST_CASE("cross works along any dimension, broadcasts, and may overwrite an operand", "[indexing]") {
  for (int dim = 0; dim < 3; ++dim) {
    const int other = (dim + 1) % 3;
    const Shape shape = with({70, 9, 80}, dim, 3);
    const auto a = PlainArray::random(shape, 1), b = PlainArray::random(with(shape, other, 1), 2);
    const auto expected = PlainArray::of(shape, [&](const Shape& i) {
      const Shape next = with(i, dim, (i[dim] + 1) % 3), last = with(i, dim, (i[dim] + 2) % 3);
      return a[next] * b[with(last, other, 0)] - a[last] * b[with(next, other, 0)];
    });
    const auto x = a.tensor();
    check_array(tk::cross(x, b.tensor(), dim), expected);
    x.assign(tk::cross(x, b.tensor(), dim - 3));
    check_array(x, expected);
  }
}

TEST_CASE("indexing nests, and takes expressions and reductions", "[indexing]") {
  const auto plain = PlainArray::random({70, 90});
  const auto x = scrambled(plain);
  const auto rows = random_indices({33}, 70), picks = random_indices({33, 5}, 180);
  const auto doubled = PlainArray::of(plain.shape, [&](const Shape& i) { return 2 * plain[i]; });
  check_array(tk::gather(tk::index_select(tk::cat(std::tuple{tk::roll(x, 4, 0), x + x}, 1), 0, rows.tensor<int>()), 1,
                         picks.tensor<int64_t>()),
              gathered(selected(joined(rolled(plain, 4, 0), doubled, 1), 0, rows), 1, picks));

  const auto sums = PlainArray::of({70}, [&](const Shape& i) {
    double sum = 0;
    for (int j = 0; j < 90; ++j) sum += plain[{i[0], j}];
    return sum;
  });
  check_array(tk::index_select(tk::sum(x, 1), 0, rows.tensor<int>()), selected(sums, 0, rows));
  check_array(tk::sum(tk::index_select(x, 0, rows.tensor<int>()), 1), selected(sums, 0, rows));
  check_equal(tk::gather(x, 1, tk::argmax(x, 1, tk::keepdim)), values_of(tk::amax(x, 1)));

  // Views and reshapes on either side.
  const auto shifted = tk::roll(x.flip(1), 1, 1).flip(1).transpose(0, 1).reshape({90, 7, 10}).flatten(1);
  check_array(tk::roll(shifted, 3, 1).transpose(0, 1), rolled(rolled(plain, -1, 1), 3, 0));
}

TEST_CASE("an indexed write may overlap its source and its index", "[indexing]") {
  const auto plain = random_indices({50'000}, 50'000);
  const auto x = plain.tensor<int64_t>();
  x.assign(tk::gather(x, 0, x));
  check_array(x, gathered(plain, 0, plain));
}

TEST_CASE("a bad index is an IndexError once, and work goes on", "[indexing]") {
  const auto x = make({1, 2, 3});
  Values many(100'000, 1);
  many[77'777] = 1e15;
  check_thrown([&] { tk::gather(x, 0, make<int64_t>(many)).to_vector(); },
               "IndexError: gather: index 1000000000000000 is out of range for size 3");
  check_thrown([&] { tk::index_select(x, 0, make<int>({0, -1})).to_vector(); },
               "IndexError: index_select: index -1 is out of range for size 3");
  check_thrown([&] { tk::gather(x.narrow(0, 0, 0), 0, make<int64_t>({0})).to_vector(); },
               "IndexError: gather: index 0 is out of range for size 0");
  check_thrown([&] { tk::one_hot(make<int64_t>({1, 3}), 3).to_vector(); },
               "IndexError: one_hot: class 3 is out of range for size 3");
  CHECK(thrown_by([] { tk::synchronize(backend); }) == "nothing");
  check_equal(tk::gather(x, 0, make<int64_t>({2, 0})), {3, 1});
}

TEST_CASE("indexing refuses shapes that do not fit", "[indexing]") {
  const auto x = make<float>(Values(6), {2, 3});
  const auto index = make<int64_t>(Values(3), {3, 1});
  check_thrown([&] { tk::gather(x, 1, index); },
               "ShapeError: gather: an index of shape [3, 1] does not fit shape [2, 3] along dimension 1");
  check_thrown([&] { tk::index_select(x, 0, index); },
               "ShapeError: index_select: the index must be 1-d, not of shape [3, 1]");
  check_thrown([&] { tk::one_hot(index, 0); }, "ValueError: one_hot: num_classes must be positive, not 0");
  check_thrown([&] { tk::roll(x, 1, 2); }, "IndexError: roll: dimension 2 is out of range for rank 2");
  check_thrown([&] { tk::cat({x, x, x.transpose(0, 1)}); },
               "ShapeError: cat: shapes [2, 3] and [3, 2] cannot be joined along dimension 0");
  check_thrown([&] { tk::cat(std::vector<Tensor<float>>{}); }, "ValueError: cat: there is nothing to join");
  check_thrown([&] { tk::stack({x, x, x[0]}, 2); }, "ShapeError: stack: shapes [2, 3] and [3] differ");
  check_thrown([&] { tk::stack(std::vector{x, x.narrow(0, 0, 1)}); },
               "ShapeError: stack: shapes [2, 3] and [1, 3] differ");
  check_thrown([&] { tk::stack({x, x, x}, 3); }, "IndexError: stack: dimension 3 is out of range for rank 3");
  check_thrown([&] { tk::pad(x, {3, 0}, PadMode::reflect); },
               "ShapeError: pad: dimension 1 of extent 3 cannot be padded by 3 and 0 in this mode");
  check_thrown([&] { tk::pad(x, {-1, 3}, PadMode::circular); },
               "ShapeError: pad: dimension 1 of extent 3 cannot be padded by -1 and 3 in this mode");
  check_thrown([&] { tk::pad(x[0], {1, 1, 1, 1}); }, "ShapeError: pad: 4 amounts are too many for shape [3]");
  check_thrown([&] { tk::cross(x, x, 0); },
               "ShapeError: cross: shapes [2, 3] and [2, 3] need one rank, and extent 3 in dimension 0");
}

}  // namespace

// A user's own ops. nvcc cannot name a kernel for a type in an unnamed namespace that holds test cases.
namespace user {

#pragma GCC diagnostic ignored "-Wattributes"

/// For scalars and SIMD packs alike.
struct Gated : tk::FloatingOp {
  float threshold;

  template <class V>
  __attribute__((host, device)) V operator()(V x, V gate) const {
    return tk::math::select(gate > V(threshold), x, V(0));
  }
};

/// For scalars only, each in its own type.
struct RepeatedDoubling {
  __attribute__((host, device)) float operator()(float x, int times) const {
    for (; times > 0; --times) x += x;
    return x;
  }
};

/// Its body would not compile for a pack.
struct IsPositive : tk::PointwiseOp {
  static constexpr bool scalar_only = true;

  template <class V>
  __attribute__((host, device)) auto operator()(V x) const {
    return x > 0 ? true : false;  // NOLINT(readability-simplify-boolean-expr)
  }
};

/// The distance from the first index of a value above the threshold to the last, or -1.
struct SpanAbove {
  float threshold;

  struct State {
    int64_t first, last;
  };

  __attribute__((host, device)) State identity() const { return {INT64_MAX, -1}; }
  __attribute__((host, device)) State accumulate(State state, float x, int64_t index) const {
    return x > threshold ? combine(state, {index, index}) : state;
  }
  __attribute__((host, device)) State combine(State a, State b) const {
    return {a.first < b.first ? a.first : b.first, a.last > b.last ? a.last : b.last};
  }
  __attribute__((host, device)) int64_t finish(State state) const {
    return state.last < 0 ? -1 : state.last - state.first;
  }
};

TEST_CASE("map takes a user's functors", "[extending]") {
  const auto x = PlainArray::random({3, 67}), times = random_indices({67}, 5);
  const auto [gated, doubled, positive] =
      tk::eval(tk::map(Gated{{}, 2}, x.tensor(), times.tensor<int>()),
               tk::map(RepeatedDoubling{}, x.tensor(), times.tensor<int>()), tk::map(IsPositive{}, x.tensor()));
  check_array(gated, PlainArray::of(x.shape, [&](const Shape& i) { return times[{i[1]}] > 2 ? x[i] : 0; }));
  check_array(doubled, PlainArray::of(x.shape, [&](const Shape& i) { return x[i] * std::exp2(times[{i[1]}]); }));
  check_array(positive, PlainArray::of(x.shape, [&](const Shape& i) { return x[i] > 0; }));
}

TEST_CASE("reduce takes a user's reducer", "[extending]") {
  Values values(3 * 100'000);
  values[17] = values[50'000] = values[99'000] = values[200'017] = 2;
  const auto x = make<float>(values, {3, 100'000});
  check_equal(tk::reduce(SpanAbove{1}, x, 1), {99'000 - 17, -1, 0});
  check_equal(tk::reduce(SpanAbove{1}, x.narrow(1, 16, 2), 0), {-1, 2});
  check_equal(tk::reduce(SpanAbove{1}, x.transpose(0, 1)), {3 * (99'000 - 17)});
  check_equal(tk::reduce(SpanAbove{2}, x), {-1});
}

}  // namespace user
