#pragma once

// Seeded random shapes, and values laid out in memory in random ways.

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <numeric>
#include <random>
#include <utility>
#include <vector>

#include "support/testing.hpp"

namespace testing {

class RandomViews {
  using int64_t = std::int64_t;

 public:
  explicit RandomViews(unsigned seed) : random_(seed) {}

  int64_t below(int64_t n) { return static_cast<int64_t>(random_() % static_cast<std::uint64_t>(n)); }

  /// Extents that are tiny, aligned or odd, within a budget of elements that is itself random.
  tk::Shape shape() {
    const int64_t rank = below(8) == 0 ? 5 + below(4) : 1 + below(4);
    int64_t budget = int64_t{64} << below(13);
    std::vector<int64_t> extents;
    for (int64_t d = 0; d < rank; ++d) {
      const int64_t most = d + 1 == rank ? budget : std::min(budget, int64_t{2} << below(rank > 4 ? 2 : 10));
      int64_t extent = most / 2 + below(most / 2 + 1) + (most == 1 ? 1 : 0);
      if (below(3) == 0 && extent > 8) extent -= extent % 8;
      extents.push_back(extent);
      budget = std::max<int64_t>(budget / extent, 1);
    }
    std::shuffle(extents.begin(), extents.end(), random_);
    return extents;
  }

  /// `values` as a view that may be permuted, misaligned, padded, stepped or flipped, within a tensor of NaNs or 99s.
  /// The view's addresses are worked out here, so that no kernel under test has a part in making it.
  template <class T>
  Tensor<T> view_of(const Values& values, const tk::Shape& shape) {
    std::vector<int> order(static_cast<std::size_t>(shape.size()));
    std::iota(order.rbegin(), order.rend(), 0);
    if (below(3) == 0) std::shuffle(order.begin(), order.end(), random_);
    const bool is_odd = below(2) == 0;
    tk::Shape strides = shape;
    int64_t first = is_odd ? below(9) : 0;
    int64_t span = 1;
    for (const int d : order) {
      strides[d] = span * (is_odd && below(8) == 0 ? 2 : 1);
      span = strides[d] * (std::max<int64_t>(shape[d], 1) + (is_odd && below(4) == 0 ? 1 + below(8) : 0));
      if (!is_odd || below(8) != 0 || shape[d] == 0) continue;
      first += strides[d] * (shape[d] - 1);
      strides[d] = -strides[d];
    }
    Values memory(static_cast<std::size_t>(span + 16), tk::Floating<T> ? testing::nan : 99);
    for_each_offset(shape, strides, [&](std::size_t i, int64_t offset) {
      memory[static_cast<std::size_t>(first + offset)] = values[i];
    });
    last_memory = memory;
    const Tensor<T> whole = make<T>(memory);
    read_last_memory = [whole] { return values_of(whole); };
    return tk::from_blob(whole.data() + first, shape, strides, backend, [whole](T*) {});
  }

  /// `shape` with some extents set to 1.
  tk::Shape collapsed(tk::Shape shape, std::vector<int>* dims = nullptr) {
    const int64_t surely = below(shape.size());
    for (int d = 0; d < shape.size(); ++d) {
      if (d != surely && below(4) != 0) continue;
      shape[d] = 1;
      if (dims) dims->push_back(d);
    }
    return shape;
  }

  template <class Visit>
  static void for_each_offset(const tk::Shape& shape, const tk::Shape& strides, const Visit& visit) {
    int64_t index[tk::max_rank] = {};
    int64_t offset = 0;
    const auto count = static_cast<std::size_t>(shape.numel());
    for (std::size_t i = 0; i < count; ++i) {
      visit(i, offset);
      for (int d = shape.size() - 1; d >= 0; --d) {
        offset += strides[d];
        if (++index[d] < shape[d]) break;
        offset -= strides[d] * std::exchange(index[d], 0);
      }
    }
  }

  /// For each element of `shape`, the element of `small` that is broadcast to it.
  static std::vector<std::size_t> broadcast_indices(const tk::Shape& shape, const tk::Shape& small) {
    tk::Shape strides = small;
    int64_t stride = 1;
    for (int d = small.size() - 1; d >= 0; stride *= small[d--]) strides[d] = small[d] == 1 ? 0 : stride;
    std::vector<std::size_t> indices;
    for_each_offset(shape, strides,
                    [&](std::size_t, int64_t offset) { indices.push_back(static_cast<std::size_t>(offset)); });
    return indices;
  }

  Values last_memory;
  std::function<Values()> read_last_memory;

 private:
  std::mt19937_64 random_;
};

}  // namespace testing
