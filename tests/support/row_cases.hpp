#pragma once

// Formulas of many stages, over shapes and layouts that reach each mechanism of the row kernel. The expected values
// come from plain loops in double, one stage at a time.

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <limits>
#include <random>
#include <tuple>
#include <type_traits>
#include <vector>

#include <catch2/catch_test_macros.hpp>

#include <tensorkit/tensorkit.hpp>

#include "support/reference_backend.hpp"
#include "support/values.hpp"

namespace testing::rows {

namespace tk = tensorkit;
using std::int64_t;
using tk::Shape;

/// Makes the same small values, which every floating type holds exactly, for each back end.
template <class T, class B>
class Inputs {
 public:
  /// With an `offset`, each row is a part of a longer one, so that it is misaligned.
  explicit Inputs(int64_t offset) : offset_(offset), random_(static_cast<unsigned>(offset)) {}

  tk::Tensor<T, B> operator()(const Shape& shape) {
    Shape whole = shape;
    whole[whole.size() - 1] += offset_;
    std::vector<T> values(static_cast<std::size_t>(whole.numel()));
    for (T& value : values) value = static_cast<T>(static_cast<float>(random_() % 256) / 64 - 2);
    return tk::from_vector(values, whole, B{}).narrow(-1, offset_, shape[shape.size() - 1]);
  }

  tk::Tensor<int64_t, B> indices(int64_t count, int64_t bound) {
    std::vector<int64_t> values(static_cast<std::size_t>(count));
    for (int64_t& value : values) value = static_cast<int64_t>(random_()) % bound;
    return tk::from_vector(values, {count}, B{});
  }

 private:
  int64_t offset_;
  std::mt19937 random_;
};

/// Evaluates `formula(inputs)`, which gives a tuple of tensors, and compares each with the plain loops'.
template <class T, class B, class Formula>
void check(int64_t offset, const Formula& formula) {
  const auto lists_of = [](const auto& tensors) {
    const auto list_of = [](const auto& tensor) {
      const auto elements = tensor.to_vector();
      return Values(elements.begin(), elements.end());
    };
    return std::apply([&](const auto&... tensor) { return std::vector<Values>{list_of(tensor)...}; }, tensors);
  };
  Inputs<T, B> ours(offset);
  Inputs<double, Reference> plain(offset);
  const std::vector<Values> found = lists_of(formula(ours));
  const std::vector<Values> expected = lists_of(formula(plain));
  // A 16-bit result is rounded once. A sum of terms that cancel is as accurate as the largest result.
  constexpr double rounding = sizeof(T) == 2 ? 4e-3 : 0;
  constexpr double noise = sizeof(T) == 8 ? 1e-13 : 1e-5;
  for (std::size_t output = 0; output < found.size(); ++output) {
    CAPTURE(output);
    double largest = 1;
    for (const double value : expected[output]) largest = std::max(largest, std::abs(value));
    check_values(found[output], expected[output], {rounding, noise * largest});
  }
}

/// Row sums and column sums in one pass.
template <class T, class B>
void check_norm_gradients(const Shape& shape, int64_t offset) {
  check<T, B>(offset, [&](auto& input) {
    const Shape row{shape[shape.size() - 1]};
    const auto x = input(shape), g = input(shape), w = input(row), b = input(row);
    return tk::eval(tk::vjp(
        [&](const auto& v, const auto& weight, const auto& bias) { return tk::layer_norm(v, row, weight, bias); }, g, x,
        w, b));
  });
}

/// Independent reductions along `dim`, a sum of everything, a shared value, and a parameter along another dimension.
template <class T, class B>
void check_loss(const Shape& shape, int dim, int parameter_dim, int64_t offset) {
  check<T, B>(offset, [&](auto& input) {
    const auto x = input(shape), t = input(shape);
    const auto scale = input(tk::detail::reduced_shape(shape, ~(1U << parameter_dim), true));
    const auto f = [&](const auto& v, const auto& s) {
      const auto teacher = tk::log_softmax(t, dim);
      const auto shared = tk::tanh(v * s);
      return tk::sum(tk::exp(teacher) * (teacher - tk::log_softmax(shared, dim)) + shared * shared);
    };
    return tk::eval(tk::lazy_value_and_grad(f, x, scale));
  });
}

/// Nested indices along `dim` and the last dimension, a mask from positions, and a reduction over them all.
template <class T, class B>
void check_indices(const Shape& shape, int dim, tk::PadMode mode, int64_t offset) {
  check<T, B>(offset, [&](auto& input) {
    const auto x = input(shape), y = input(shape);
    const auto ids = input.indices(shape[dim], shape[dim]);
    const auto joined = tk::cat(std::tuple{tk::roll(x, 3, dim), -tk::index_select(y, dim, ids)}, -1);
    const auto padded = tk::pad(joined, {2, 6}, mode, 0.5);
    const auto masked = tk::where(tk::iota(padded.size(-1), x.backend()) < shape[shape.size() - 1], padded, 1);
    return tk::eval(padded - tk::mean(masked, -1, tk::keepdim), tk::sum(padded * padded, 0));
  });
}

/// Broadcast operands, which stay the same from tile to tile, or which an index does not move. Some of them are costly,
/// and one part of the `cat` may be empty.
template <class T, class B>
void check_broadcasts(const Shape& cube, int dim, tk::PadMode mode, int64_t offset) {
  check<T, B>(offset, [&](auto& input) {
    const auto x = input(cube), columns = input({cube[2]}), plane = input({cube[1], cube[2]});
    const auto middle = input({cube[1], 1}), outer = input({cube[0], 1, 1});
    const auto mixed = x * tk::sigmoid(columns) + tk::tanh(middle) * tk::tanh(plane * columns) + tk::sigmoid(outer);
    const auto centred = (x - tk::mean(x, 2, tk::keepdim)) * columns + middle;
    const auto part = (outer * tk::roll(plane, 1, 0)).narrow(dim, 0, offset == 0 ? cube[dim] : 0);
    const auto joined = tk::pad(tk::cat(std::tuple{centred, part}, dim), {1, 2}, mode, 0.5);
    // A sum that outlasts a tile makes each team take several.
    return std::tuple_cat(tk::eval(mixed, tk::sum(mixed * tk::roll(columns, 2, 0), dim)),
                          tk::eval(joined - tk::amax(joined, 2, tk::keepdim), tk::sum(joined, 1 - dim % 2)));
  });
}

/// Any part of a roll of a roll, under a pad and over a `cat`. The part may lie within one piece of each, or in none.
template <class T, class B>
void check_pieces(int64_t rows, int64_t length, unsigned seed) {
  check<T, B>(0, [&](auto& input) {
    std::mt19937 random(seed);
    // Half of the cases have all their edges between fragments.
    const int64_t unit = seed % 2 == 0 ? 8 : 1;
    const auto below = [&](int64_t bound) { return static_cast<int64_t>(random()) % bound; };
    const auto amount = [&](int64_t bound) { return below(bound) / unit * unit; };
    const auto x = input({rows, length}), y = input({rows, length});
    const auto inner = tk::cat(std::tuple{x, -y}, below(2));
    const int64_t dims[] = {below(2), below(2)};
    const int64_t shifts[] = {amount(2 * length) - length, amount(length)};
    const int64_t before = amount(length), after = amount(length);
    const auto mode = static_cast<tk::PadMode>(below(4));
    auto part = tk::pad(tk::roll(tk::roll(inner, shifts[0], dims[0]), shifts[1], dims[1]), {before, after}, mode, 0.5);
    for (const int dim : {0, 1}) {
      const int64_t start = amount(part.size(dim));
      const int64_t stop = start + unit + amount(part.size(dim));
      if (below(3) != 0) part = part.slice(dim, start, stop, below(4) == 0 ? 3 : 1);
    }
    return std::tuple{tk::eval(part - tk::amax(part, 1, tk::keepdim))};
  });
}

/// The end of a row is filled with values that must not show, even where all others are equal.
template <class T, class B>
void check_equal_rows(const Shape& shape) {
  Inputs<T, B> input(0);
  const auto value = tk::eval(tk::cast<float>(input({shape[0], 1})) / 3);
  const auto rolled = tk::roll(tk::eval(value.expand(shape)), 1, 1);
  const auto [mean, greatest, least] = tk::eval(tk::mean(rolled, 1), tk::amax(rolled, 1), tk::amin(rolled, 1));
  CHECK(mean.to_vector() == value.to_vector());
  CHECK(greatest.to_vector() == value.to_vector());
  CHECK(least.to_vector() == value.to_vector());
}

/// Large states, indices, results of other types, and an update in place.
template <class T, class B>
void check_statistics(const Shape& shape, const tk::Dims& dims, int index_dim, int64_t offset) {
  check<T, B>(offset, [&](auto& input) {
    const auto x = input(shape), y = input(shape);
    const auto spread = tk::var(x + y, dims, tk::keepdim);
    const auto signs = tk::empty<std::int8_t>(shape, x.backend());
    const auto index = tk::empty<int64_t>(tk::detail::reduced_shape(shape, 1U << index_dim, false), x.backend());
    tk::assign(tk::tie(x, signs, index), x * tk::rsqrt(spread + 1) + y, tk::cast<std::int8_t>(x > y),
               tk::argmax(x + y, index_dim));
    return std::tuple{x, signs, index};
  });
}

/// Runs every formula on rows of each length. Each tensor has about `elements` elements.
template <class T, class B>
void check_all(const std::vector<int64_t>& lengths, int64_t elements) {
  int turn = 0;
  for (const int64_t length : lengths) {
    const int64_t rows = std::max<int64_t>(elements / length, 3);
    const int64_t middle = std::min<int64_t>(rows, 3 + 4 * (turn % 3));
    const Shape matrix{rows, length};
    const Shape cube{rows / middle + 1, middle, length};
    check_equal_rows<T, B>(matrix);
    for (unsigned seed = 0; seed < 12; ++seed) {
      CAPTURE(length, seed);
      check_pieces<T, B>(std::min<int64_t>(rows, 9), length, seed + 12 * static_cast<unsigned>(length));
    }
    for (const int64_t offset : {0, 1}) {
      const int dim = turn % 3;
      const auto mode = static_cast<tk::PadMode>(length < 4 ? 0 : turn++ % 4);
      CAPTURE(cube, offset, dim, mode);
      check_norm_gradients<T, B>(matrix, offset);
      check_loss<T, B>(cube, 2, dim, offset);
      check_loss<T, B>(cube, dim % 2, 2 - dim / 2, offset);
      check_indices<T, B>(cube, dim, mode, offset);
      check_broadcasts<T, B>(cube, dim, mode, offset);
      check_statistics<T, B>(cube, dim, dim, offset);
      check_statistics<T, B>(cube, {dim % 2, 2}, 2, offset);
    }
  }
}

}  // namespace testing::rows
