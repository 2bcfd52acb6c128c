#pragma once

// Formulas of few stages, over shapes and layouts that reach each mechanism of the direct kernel and the window kernel.

#include <algorithm>
#include <cstdint>
#include <tuple>
#include <vector>

#include "support/row_cases.hpp"

namespace testing::rows {

/// A mask from positions, two reductions in a chain, and a value that passes from stage to stage.
template <class T, class B>
void check_masked_softmax(const Shape& shape, int dim, int64_t offset) {
  check<T, B>(offset, [&](auto& input) {
    const auto x = input(shape);
    const auto masked = tk::where(tk::iota(x.size(-1), x.backend()) < x.size(-1) - 1, x, -3);
    return std::tuple{tk::eval(tk::softmax(masked, dim))};
  });
}

/// An update in place, a statistic that is an output too, and results of other types.
template <class T, class B>
void check_update(const Shape& shape, const tk::Dims& dims, int64_t offset) {
  check<T, B>(offset, [&](auto& input) {
    const auto x = input(shape), weight = input({shape[1], 1}), bias = input({shape[2]});
    const auto scale = tk::rsqrt(tk::var(x, dims, tk::keepdim) + 1);
    const auto scales = tk::empty_like(tk::eval(tk::amax(x, dims, tk::keepdim)));
    const auto signs = tk::empty<std::int8_t>(shape, x.backend());
    tk::assign(tk::tie(signs, scales, x), tk::cast<std::int8_t>(x > 0), scale, x * scale * weight + bias);
    return std::tuple{x, signs, scales};
  });
}

/// Reductions that may be split, of which one sees indices.
template <class T, class B>
void check_totals(const Shape& shape, int dim, int64_t offset) {
  check<T, B>(offset, [&](auto& input) {
    const auto x = input(shape), y = input(shape);
    return std::tuple{tk::eval(tk::sum(x * y)), tk::eval(tk::mean(x, dim)), tk::eval(tk::argmax(x + y, dim))};
  });
}

/// Nested indices along `dim` and the last dimension.
template <class T, class B>
void check_moves(const Shape& shape, int dim, tk::PadMode mode, int64_t offset) {
  check<T, B>(offset, [&](auto& input) {
    const auto x = input(shape), y = input(shape);
    const auto joined = tk::cat(std::tuple{tk::roll(x, 3, dim), -y}, -1);
    const auto rows = tk::index_select(y, 0, input.indices(shape[0] + 2, shape[0]));
    return std::tuple{tk::eval(tk::pad(joined, {2, 6}, mode, 0.5)), tk::eval(tk::pad(x, {8, 8}, mode, 1)),
                      tk::eval(rows * 2)};
  });
}

/// Runs every formula on rows of each length. Each tensor has about `elements` elements.
template <class T, class B>
void check_all_direct(const std::vector<int64_t>& lengths, int64_t elements) {
  int turn = 0;
  for (const int64_t length : lengths) {
    const Shape cube{std::max<int64_t>(elements / length / 3, 2), 3, length};
    for (const int64_t offset : {0, 1}) {
      const int dim = turn % 3;
      const auto mode = static_cast<tk::PadMode>(length <= 8 ? 0 : turn++ % 4);
      CAPTURE(cube, offset, dim, mode);
      for (const int reduced : {2, static_cast<int>(offset)}) {
        CAPTURE(reduced);
        check_masked_softmax<T, B>(cube, reduced, offset);
        check_update<T, B>(cube, reduced, offset);
        check_totals<T, B>(cube, reduced, offset);
      }
      check_update<T, B>(cube, {1, 2}, offset);
      check_moves<T, B>(cube, dim, mode, offset);
    }
  }
}

/// Pooling in one and two dimensions, with the channels first or last, and with a weight for each place in a window.
template <class T, class B>
void check_windows() {
  int turn = 0;
  for (const Shape& shape : {Shape{1, 1, 9, 12}, Shape{2, 5, 7, 16}, Shape{3, 19, 6, 5}}) {
    for (const bool is_channels_last : {false, true}) {
      const auto mode = static_cast<tk::PadMode>(turn++ % 4);
      CAPTURE(shape, is_channels_last, mode);
      check<T, B>(turn % 2, [&](auto& input) {
        const auto x =
            is_channels_last ? input({shape[0], shape[2], shape[3], shape[1]}).permute({0, 3, 1, 2}) : input(shape);
        const auto lines = tk::pad(x, {1, 1, 1, 1}, mode, -1).unfold(2, 3, 2);
        const auto squares = lines.unfold(3, 3, 1);
        return std::tuple{tk::eval(tk::amax(squares, {4, 5})), tk::eval(tk::mean(squares * input({3, 3}), {4, 5})),
                          tk::eval(tk::argmax(lines, 4))};
      });
    }
  }
}

}  // namespace testing::rows
