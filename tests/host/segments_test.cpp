// Rows that the CPU cuts into segments, against the reference back end, which evaluates one element at a time.

#include <cstddef>
#include <cstdint>
#include <random>
#include <tuple>
#include <vector>

#include <catch2/catch_test_macros.hpp>

#include <tensorkit/tensorkit.hpp>

#include "support/reference_backend.hpp"
#include "support/values.hpp"

namespace segments_test {

namespace tk = tensorkit;
using std::int64_t;
using testing::Values;

/// Makes the same random choices for each back end.
template <class B>
class Choices {
 public:
  explicit Choices(unsigned seed) : random_(seed) {}

  int64_t between(int64_t low, int64_t high) { return std::uniform_int_distribution<int64_t>(low, high)(random_); }

  /// Rows that follow each other in memory, or are apart, reversed, strided or broadcast.
  template <class T>
  tk::Tensor<T, B> matrix(int64_t rows, int64_t columns) {
    std::vector<T> elements;
    for (const double value : testing::noise(2 * rows * columns, random_())) elements.push_back(static_cast<T>(value));
    const auto all = tk::from_vector(elements, {rows, 2 * columns}, B{});
    switch (between(0, 7)) {
      case 0: return all.narrow(1, 0, columns).flip(1);
      case 1: return all.slice(1, 0, 2 * columns, 2);
      case 2: return all.narrow(1, 0, 1).expand({rows, columns});
      case 3:
      case 4: return all.view({2 * rows, columns}).narrow(0, 0, rows);
      default: return all.narrow(1, between(0, columns), columns);
    }
  }

  tk::Tensor<int64_t, B> indices(int64_t count, int64_t bound) {
    std::vector<int64_t> elements(static_cast<std::size_t>(count));
    for (int64_t& index : elements) index = between(0, bound - 1);
    return tk::from_vector(elements, {count}, B{});
  }

 private:
  std::mt19937 random_;
};

/// `formula(choices, rows, columns)` must be exact. It gets a few long rows, and many short ones.
template <class Formula>
void check_against_reference(const Formula& formula, int64_t least_columns = 1) {
  for (unsigned seed = 0; seed < 250; ++seed) {
    CAPTURE(seed);
    const auto values_on = [&]<class B>(B /*backend*/) {
      Choices<B> choices(seed);
      const bool is_tall = seed >= 150, is_large = seed % 3 == 0;
      const int64_t rows = is_tall ? choices.between(10, is_large ? 700 : 60) : choices.between(2, 9);
      const int64_t columns = is_tall ? choices.between(least_columns, seed % 2 == 0 ? 70 : 17)
                                      : choices.between(20, is_large ? 1200 : 150);
      const auto elements = formula(choices, rows, columns).to_vector();
      return Values(elements.begin(), elements.end());
    };
    testing::check_values(values_on(tk::Cpu{}), values_on(testing::Reference{}));
  }
}

TEST_CASE("segments of padded, rolled and joined rows", "[cpu]") {
  const auto formula = [](auto& choices, int64_t rows, int64_t columns) {
    const auto x = choices.template matrix<tk::bfloat16>(rows, columns);
    const auto y = choices.template matrix<float>(rows, choices.between(1, 70));
    const int64_t shift = choices.between(-columns, columns), before = choices.between(-5, columns - 7);
    const int64_t after = choices.between(0, columns - 7);
    const auto mode = static_cast<tk::PadMode>(choices.between(0, 3));
    return tk::pad(tk::cat(std::tuple{tk::roll(x, shift, 1), 2 * y}, 1), {before, after, 1, 0}, mode, 7);
  };
  check_against_reference(formula, 7);
}

TEST_CASE("the narrow edges of many rows, and of many small images", "[cpu]") {
  check_against_reference([](auto& choices, int64_t rows, int64_t columns) {
    const int64_t images = choices.between(0, 3) == 0 ? (rows + 9) / 10 : 1, height = rows / images;
    const auto x = choices.template matrix<tk::half>(images * height, columns + 6).unflatten(0, {images, height});
    const int64_t shift = choices.between(-5, 5), before = choices.between(0, 5), after = choices.between(0, 5);
    const auto mode = static_cast<tk::PadMode>(choices.between(0, 3));
    return tk::pad(tk::maximum(tk::roll(x, shift, 2), x), {before, after, 1, 1}, mode, 7);
  });
}

TEST_CASE("short rows that are joined and rolled along the outer dimension", "[cpu]") {
  check_against_reference([](auto& choices, int64_t rows, int64_t columns) {
    const auto x = choices.template matrix<float>(rows, columns);
    const auto y = choices.template matrix<tk::bfloat16>(choices.between(1, 40), columns);
    return tk::roll(tk::cat(std::tuple{x, -y}, 0), choices.between(-3, 3), 0);
  });
}

TEST_CASE("segments of looked-up rows, written over an input", "[cpu]") {
  check_against_reference([](auto& choices, int64_t rows, int64_t columns) {
    const auto table = choices.template matrix<double>(5, columns);
    const auto other = choices.template matrix<double>(rows, columns);
    auto x = choices.template matrix<double>(rows, columns).clone();
    const auto picked = choices.indices(rows, 5), shuffled = choices.indices(columns, columns);
    const int64_t shift = choices.between(0, 40);
    x += tk::roll(tk::index_select(table, 0, picked), shift, 1);
    x += tk::index_select(other, 1, shuffled);
    return x;
  });
}

TEST_CASE("lookups along rows, nested and beside padding", "[cpu]") {
  check_against_reference([](auto& choices, int64_t rows, int64_t columns) {
    const auto x = choices.template matrix<tk::half>(rows, 50);
    const auto inner = choices.indices(90, 50), outer = choices.indices(columns, 90),
               down = choices.indices(rows, rows);
    const int64_t before = choices.between(0, 700);
    const auto picked = tk::index_select(tk::index_select(tk::index_select(x, 1, inner), 0, down), 1, outer);
    return tk::pad(picked, {before, 3}, tk::PadMode::constant, 7);
  });
}

TEST_CASE("long segments that are copies or constants", "[cpu]") {
  check_against_reference([](auto& choices, int64_t rows, int64_t columns) {
    const auto x = choices.template matrix<tk::bfloat16>(rows, columns);
    const int64_t before = choices.between(0, 900), after = choices.between(0, 900), value = choices.between(0, 1);
    return tk::pad(x, {before, after, 0, 1}, tk::PadMode::constant, value);
  });
}

TEST_CASE("segments of masks from positions, within a reduction", "[cpu]") {
  check_against_reference([]<class B>(Choices<B>& choices, int64_t rows, int64_t columns) {
    const auto x = choices.template matrix<float>(rows, columns);
    const auto lengths = choices.indices(rows, columns + 5).unsqueeze(1);
    const int64_t width = choices.between(0, columns), step = choices.between(1, 3);
    const auto j = tk::iota(step * columns, B{}).slice(0, 0, step * columns, step);
    const auto i = tk::iota(40 * rows, B{}).slice(0, 0, 40 * rows, 40).unsqueeze(1);
    const auto band = tk::logical_and(i - j <= width, j != i);
    return tk::sum(tk::where(band, x, 0.5) * tk::where(j.flip(0) >= lengths, 2, x), 1);
  });
}

TEST_CASE("segments of dropout draw the same numbers from any place in a row", "[cpu]") {
  check_against_reference([](auto& choices, int64_t rows, int64_t columns) {
    const auto x = choices.template matrix<float>(rows, columns + 7);
    const int64_t seed = choices.between(0, 9), skipped = choices.between(0, 7), shift = choices.between(0, 50);
    const auto dropped = tk::dropout(x, 0.5, {.seed = seed, .offset = shift}).slice(1, skipped);
    return dropped + tk::roll(dropped, shift, 1);
  });
}

TEST_CASE("segments of gradients through masks and shifts", "[cpu]") {
  check_against_reference([]<class B>(Choices<B>& choices, int64_t rows, int64_t columns) {
    const auto x = choices.template matrix<float>(rows, columns), y = choices.template matrix<float>(rows, columns);
    const int64_t shift = choices.between(0, columns), bound = choices.between(0, columns);
    const auto f = [&](const auto& u, const auto& v) {
      return tk::roll(tk::where(tk::iota(columns, B{}) < bound, u * v, v) * u, shift, 1) + v;
    };
    const auto [by_x, by_y] = tk::vjp(f, choices.template matrix<float>(rows, columns), x, y);
    return by_x + 4 * by_y;
  });
}

TEST_CASE("gradients that one sweep gives are stored, rounded and reduced apart", "[cpu]") {
  check_against_reference([]<class B>(Choices<B>& choices, int64_t rows, int64_t columns) {
    using T = tk::bfloat16;
    const auto x = choices.template matrix<T>(rows, columns), y = choices.template matrix<T>(rows, columns);
    const auto w = choices.template matrix<T>(1, columns), grad = choices.template matrix<T>(rows, columns);
    const int64_t bound = choices.between(0, columns);
    const auto f = [&](const auto& a, const auto& b, const auto& c) {
      return tk::where(tk::iota(columns, B{}) < bound, a * b, b + c) - a;
    };
    const auto [by_x, by_y, by_w] =
        std::apply([](const auto&... g) { return tk::eval(g...); }, tk::vjp(f, grad, x, y, w));
    return tk::cat({by_x, by_y, by_w}, 0);
  });
}

}  // namespace segments_test
