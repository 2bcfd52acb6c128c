// Scattering and masks against plain loops.

#include <cmath>
#include <cstddef>
#include <cstdint>
#include <type_traits>
#include <utility>

#include <tensorkit/sort.hpp>

#include "support/testing.hpp"
#include "support/thrown.hpp"

namespace scatter_test {

using namespace testing;
using std::int64_t;

TEST_CASE("the last of colliding values wins a scatter, and all count in a sum", "[scatter]") {
  constexpr std::size_t count = 100'003;
  for (const std::size_t size : {std::size_t{3}, 2 * count}) {
    CAPTURE(size);
    const Values base = noise(static_cast<int64_t>(size), 1);
    Values source = noise(count, 2), index(count), put = base, added = base, filled = base;
    for (std::size_t i = 0; i < count; ++i) {
      source[i] = static_cast<float>(std::exp(source[i]) * std::sin(100 * source[i]));
      const std::size_t at = i * i % 1009 * 191 % size;
      index[i] = static_cast<double>(at);
      put[at] = source[i];
      added[at] += source[i];
      filled[at] = 7;
    }
    const auto x = make(base), values = make(source);
    const auto at = make<int64_t>(index);
    check_equal(tk::scatter(x, 0, at, values), put);
    check_equal(tk::scatter(x, 0, at, 7), filled);
    const auto first = tk::scatter_add(x, 0, at, values);
    check_close(first, added, {.relative = 1e-7});
    for (int run = 0; run < 5; ++run) check_equal(tk::scatter_add(x, 0, at, values), values_of(first));
    check_equal(x, base);
  }
}

TEST_CASE("scattering follows PyTorch's shapes, and carries infinities", "[scatter]") {
  const auto x = make<float>({1, 2, 3, 4, 5, 6}, {2, 3});
  const auto at = make<int64_t>({2, 2, 0, 1}, {2, 2});
  check_equal(tk::scatter(x, 1, at, 9), {1, 2, 9, 9, 9, 6});
  check_equal(tk::scatter(x[0], 0, at[0][0], x[1]), {1, 2, 4});  // 0-d stands for one element
  check_equal(tk::scatter_add(x[0], 0, at[1].narrow(0, 0, 1), x[1][2]), {7, 2, 3});
  check_equal(tk::scatter_add(x, -1, at, x), {1, 2, 6, 8, 10, 6});
  check_equal(tk::index_add(x.transpose(0, 1), 0, at[0], x.narrow(1, 0, 2), -2), {1, 4, 2, 5, -7, -8});
  check_equal(tk::scatter_add(make({1, 1, 1, 1, inf}), 0, make<int64_t>({0, 0, 1, 1, 2, 2, 3, 3, 4}),
                              make({inf, 2, inf, -inf, testing::nan, inf, -inf, -inf, 5})),
              {inf, testing::nan, testing::nan, -inf, inf});
  check_thrown([&] { tk::scatter(x, 0, at[0], 1); },
               "ShapeError: scatter: an index of shape [2] does not fit shape [2, 3] along dimension 0");
  check_thrown([&] { tk::scatter(x, 1, at, x.narrow(1, 0, 1)); },
               "ShapeError: scatter: an index of shape [2, 2] does not fit a source of shape [2, 1]");
  check_thrown([&] { tk::scatter(x, 0, at, 1).to_vector(); },
               "IndexError: scatter, scatter_add, scatter_reduce or index_add: index 2 is out of range for size 2");
  check_equal(x, {1, 2, 3, 4, 5, 6});
}

/// `base`, of shape [outer, rows, inner], with `alpha` times each slice of `source` added at its index.
Values with_slices_added(Values base, const tk::Shape& shape, const Values& index, const Values& source, double alpha) {
  const auto rows = static_cast<std::size_t>(shape[1]), inner = static_cast<std::size_t>(shape[2]);
  for (std::size_t i = 0; i < source.size(); ++i) {
    const auto row = static_cast<std::size_t>(index[i / inner % index.size()]);
    base[(i / inner / index.size() * rows + row) * inner + i % inner] += alpha * source[i];
  }
  return base;
}

TEST_CASE("index_add gives the same in place, in a view and as a copy", "[scatter]") {
  for (const tk::Shape& shape :
       {tk::Shape{1, 50, 1}, tk::Shape{1, 9, 24}, tk::Shape{3, 700, 5}, tk::Shape{70, 50, 1}, tk::Shape{19, 256, 2}}) {
    for (const int64_t count : {0, 1, 40, 5000}) {
      CAPTURE(shape, count);
      Values index;
      for (int64_t i = 0; i < count; ++i) index.push_back(static_cast<double>(i % 3 == 0 ? i * i % shape[1] : 4));
      const Values base = noise(shape.numel(), 1), source = noise(shape[0] * count * shape[2], 2);
      const Values expected = with_slices_added(base, shape, index, source, -2);
      const auto at = make<int64_t>(index);
      const auto x = make<float>(base, shape), slices = make<float>(source, {shape[0], count, shape[2]});
      check_equal(tk::index_add(x, 1, at, slices, -2), expected);
      check_equal(x, base);
      x.assign(tk::index_add(x, 1, at, slices, -2));
      check_equal(x, expected);

      const auto wide = tk::zeros<float>({shape[2] + 1, shape[1], shape[0]}, backend);
      const auto view = wide.slice(0, 1).transpose(0, 2).flip(1);
      view.assign(make<float>(base, shape));
      view.assign(tk::index_add(view, 1, at, slices, -2));
      check_equal(view, expected);
      check_equal(wide[0], Values(static_cast<std::size_t>(shape[0] * shape[1])));
    }
  }
}

TEST_CASE("index_add in place does not touch other rows", "[scatter]") {
  // Only the first two rows exist.
  const auto memory = make<float>({1, 2, 3, 4}, {2, 2});
  const auto x = tk::from_blob(memory.data(), {1 << 22, 2}, backend);
  x.assign(tk::index_add(x, 0, make<int64_t>({1, 1}), make<float>({10, 20, 30, 40}, {2, 2})));
  check_equal(memory, {1, 2, 43, 64});
}

TEST_CASE("index_add gives a tensor of its own, which later writes do not reach", "[scatter]") {
  const auto at = make<int64_t>({1, 1});
  const auto x = make({1, 2}), source = make({10, 20});
  const auto named = tk::index_add(x, 0, at, source);
  static_assert(std::is_same_v<decltype(named), const Tensor<float>>);
  const auto earlier = x + x;
  x.assign(tk::index_add(x, 0, at, x));
  check_equal(x, {1, 5});
  CHECK_THROWS_AS(tk::eval(earlier), tk::ValueError);
  source.assign(tk::index_add(x, 0, at, source));
  check_equal(source, {1, 35});
  check_equal(x, {1, 5});
  check_equal(named, {1, 32});

  Tensor<float> kept;
  [&](Tensor<float> result) {
    kept = result;
    x.assign(std::move(result));
  }(tk::index_add(x, 0, at, source));
  check_equal(x, {1, 41});
  x.assign(0);
  check_equal(kept, {1, 41});
  const auto write_then_read = [&](const Tensor<float>& result) {
    x.assign(7);
    return values_of(result);
  };
  CHECK(write_then_read(tk::index_add(x, 0, at, source)) == Values{0, 36});
#if !defined(__CUDACC__)
  CHECK(tk::index_add(x, 0, at, source)(1) == 43);
  CHECK(tk::index_add(x, 0, at, source).data()[1] == 43);
#endif
}

TEST_CASE("masked_select and nonzero list elements in row-major order", "[scatter]") {
  const Values values = noise(301 * 257);
  Values kept, places;
  for (std::size_t column = 0; column < 257; ++column) {
    for (std::size_t row = 0; row < 301; ++row) {
      if (values[row * 257 + column] <= 1) continue;
      kept.push_back(values[row * 257 + column]);
      places.insert(places.end(), {static_cast<double>(column), static_cast<double>(row)});
    }
  }
  const auto x = make<float>(values, {301, 257}).transpose(0, 1);
  check_equal(tk::masked_select(x, x > 1), kept);
  check_equal(tk::nonzero(x > 1), places);
  CHECK(tk::nonzero(x > 9).shape() == tk::Shape{0, 2});
  CHECK(tk::nonzero(x[0][0] > -9).shape() == tk::Shape{1, 0});
  CHECK(tk::masked_select(x, x[0] > 9).shape() == tk::Shape{0});
}

TEST_CASE("index_put keeps the last of the rows for a place", "[scatter]") {
  for (const tk::Shape& shape : {tk::Shape{40, 1000}, {5000, 3}}) {
    const auto width = static_cast<std::size_t>(shape[1]);
    const Values x = noise(shape.numel(), 1), rows = noise(100 * shape[1], 2);
    Values keys, expected = x;
    for (std::size_t i = 0; i < 100; ++i) {
      keys.push_back(static_cast<double>(i * i % 37));
      for (std::size_t c = 0; c < width; ++c) expected[i * i % 37 * width + c] = rows[i * width + c];
    }
    check_equal(tk::index_put(make<float>(x, shape), make<std::int64_t>(keys), make<float>(rows, {100, width})),
                expected);
  }
}

TEST_CASE("scatter_reduce takes every value, however many go to one place", "[scatter]") {
  using enum tk::ScatterReduce;
  constexpr std::size_t count = 100'000;
  Values keys, values = noise(count), greatest(4, -9), products(4, 1);
  greatest[3] = products[3] = 5;
  for (std::size_t i = 0; i < count; ++i) {
    keys.push_back(static_cast<double>(i % 3));
    values[i] = 1 + values[i] * std::sin(static_cast<double>(i)) / 1024;
    greatest[i % 3] = std::max(greatest[i % 3], values[i]);
    products[i % 3] *= values[i];
  }
  const auto reduced = [&](tk::ScatterReduce mode) {
    return tk::scatter_reduce(make<double>(Values(4, 5)), 0, make<std::int64_t>(keys), make<double>(values), mode,
                              false);
  };
  check_equal(reduced(amax), greatest);
  check_equal(reduced(prod), products);

  const auto x = make<double>({1, 2});
  const auto fails = [&](const auto& update) {
    std::string message = thrown_by([&] { x.assign(update()).to_vector(); });
    check_equal(x, {1, 2});
    return message;
  };
  const auto bad = make<std::int64_t>({0, -3});
  CHECK(fails([&] { return tk::scatter_reduce(x, 0, bad, x, mean); }).ends_with("index -3 is out of range for size 2"));
  CHECK(fails([&] { return tk::index_put(x, bad, x.flip(0)); }).ends_with("index -3 is out of range for size 2"));
  for (const int64_t repeats : {1, 50'000}) {
    const auto many = tk::eval(bad.repeat({repeats}));
    CHECK(fails([&] { return tk::index_put(x, many, 7); }).ends_with("index -3 is out of range for size 2"));
  }
  CHECK(fails([&] {
          return tk::masked_scatter(x, make<bool>({1, 1}), x.slice(0, 1));
        }).ends_with("selects 2 elements, but the source has 1"));
}

}  // namespace scatter_test
