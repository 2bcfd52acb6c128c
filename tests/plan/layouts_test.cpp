// Seeded random shapes and views through each kind of pass, against plain loops. Layouts are run-time data, so a few
// formulas reach every strategy of a back end.

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <numeric>
#include <random>
#include <utility>
#include <vector>

#include "support/testing.hpp"

namespace {

using namespace testing;
using std::int64_t;

class Cases {
 public:
  explicit Cases(unsigned seed) : random_(seed) {}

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

  /// `values` as a view that may be permuted, misaligned, padded, stepped or flipped, within a tensor of NaNs or -99.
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
      span = strides[d] * (shape[d] + (is_odd && below(4) == 0 ? 1 + below(8) : 0));
      if (!is_odd || below(8) != 0) continue;
      first += strides[d] * (shape[d] - 1);
      strides[d] = -strides[d];
    }
    Values memory(static_cast<std::size_t>(span + 16), tk::Floating<T> ? testing::nan : -99);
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

Values whole_noise(int64_t count, unsigned seed) {
  Values values = noise(count, seed);
  for (double& value : values) value = std::floor(value);
  return values;
}

constexpr unsigned case_count = 200;

/// Small whole numbers make every result exact.
template <class T, class U>
void check_maps() {
  for (unsigned seed = 0; seed < case_count; ++seed) {
    Cases cases(seed);
    const tk::Shape shape = cases.shape();
    const tk::Shape small = cases.below(2) == 0 ? shape : cases.collapsed(shape);
    const Values a = whole_noise(shape.numel(), seed);
    const Values b = whole_noise(small.numel(), seed + 1000);
    const auto from = Cases::broadcast_indices(shape, small);
    Values expected(a.size());
    for (std::size_t i = 0; i < a.size(); ++i) expected[i] = a[i] * 3 + b[from[i]];

    const auto x = cases.view_of<T>(a, shape);
    const auto y = cases.view_of<U>(b, small);
    const bool in_place = cases.below(4) == 0;
    const auto out = in_place ? x : cases.view_of<T>(Values(a.size(), 100), shape);
    CAPTURE(seed, shape, small, x.strides(), y.strides(), out.strides());
    out.assign(x * 3 + y);
    check_equal(out, expected);
    if (in_place) continue;
    // Nothing outside the view was written.
    Values after = cases.read_last_memory();
    for (std::size_t i = 0; i < after.size(); ++i) after[i] = cases.last_memory[i] == 100 ? 100 : after[i];
    check_values(after, cases.last_memory);
  }
}

/// Two windows of one tensor that are a little apart, as in a stencil.
template <class T>
void check_shifted_maps() {
  for (unsigned seed = 0; seed < case_count; ++seed) {
    Cases cases(seed + 2000);
    const tk::Shape shape = cases.shape();
    const Values values = whole_noise(shape.numel(), seed);
    const auto whole = cases.view_of<T>(values, shape);
    Tensor<T> windows[] = {whole, whole};
    int64_t starts[] = {0, 0};
    tk::Shape strides = shape;
    int64_t stride = 1;
    for (int d = shape.size() - 1; d >= 0; stride *= shape[d--]) {
      const int64_t shift = cases.below(2) * cases.below(std::min<int64_t>(shape[d], 4));
      const int64_t ahead = cases.below(2);
      windows[ahead] = windows[ahead].slice(d, shift);
      windows[1 - ahead] = windows[1 - ahead].slice(d, 0, shape[d] - shift);
      starts[ahead] += shift * stride;
      strides[d] = stride;
    }
    Values expected;
    Cases::for_each_offset(windows[0].shape(), strides, [&](std::size_t, int64_t at) {
      expected.push_back(values[static_cast<std::size_t>(starts[0] + at)] * 3 +
                         values[static_cast<std::size_t>(starts[1] + at)]);
    });
    const auto out = cases.view_of<T>(Values(expected.size()), windows[0].shape());
    CAPTURE(seed, shape, whole.strides(), out.shape());
    out.assign(windows[0] * 3 + windows[1]);
    check_equal(out, expected);
  }
}

template <class T>
void check_reductions() {
  for (unsigned seed = 0; seed < case_count; ++seed) {
    Cases cases(seed + 5000);
    const tk::Shape shape = cases.shape();
    std::vector<int> dims;
    const tk::Shape kept = cases.collapsed(shape, &dims);
    const Values values = noise(shape.numel(), seed);
    const auto into = Cases::broadcast_indices(shape, kept);
    const auto results = static_cast<std::size_t>(kept.numel());
    Values sums(results), least(results, inf), where(results), seen(results), variances(results);
    for (std::size_t i = 0; i < values.size(); ++i) {
      sums[into[i]] += values[i];
      if (values[i] < least[into[i]]) where[into[i]] = seen[into[i]];
      least[into[i]] = std::min(least[into[i]], values[i]);
      ++seen[into[i]];
    }
    for (std::size_t i = 0; i < values.size(); ++i) {
      variances[into[i]] += std::pow(values[i] - sums[into[i]] / seen[into[i]], 2) / seen[into[i]];
    }

    const auto x = cases.view_of<T>(values, shape);
    const auto sum = cases.view_of<T>(Values(results), kept);
    const auto index = cases.view_of<int64_t>(Values(results), kept);
    const auto variance = cases.view_of<T>(Values(results), kept);
    const auto minimum = cases.view_of<T>(Values(results), kept);
    CAPTURE(seed, shape, kept, x.strides(), sum.strides());
    tk::assign(tk::tie(sum, index, variance, minimum), tk::sum(x, dims, tk::keepdim), tk::argmin(x, dims, tk::keepdim),
               tk::var(x, dims, {.correction = 0}, tk::keepdim), tk::amin(x, dims, tk::keepdim));
    check_equal(minimum, least);
    check_close(sum, sums);
    check_equal(index, where);
    check_close(variance, variances);
  }
}

template <class T>
void check_softmax(Cases& cases, const tk::Shape& shape, const tk::Shape& kept, const std::vector<int>& dims) {
  const Values values = noise(shape.numel(), 3);
  const auto into = Cases::broadcast_indices(shape, kept);
  Values totals(static_cast<std::size_t>(kept.numel()));
  for (std::size_t i = 0; i < values.size(); ++i) totals[into[i]] += std::exp(values[i]);
  Values expected(values.size());
  for (std::size_t i = 0; i < values.size(); ++i) expected[i] = std::exp(values[i]) / totals[into[i]];

  const auto x = cases.view_of<T>(values, shape);
  const auto out = cases.below(3) == 0 ? x : cases.view_of<T>(values, shape);
  CAPTURE(shape, kept, x.strides(), out.strides());
  const auto powers = tk::exp(x - tk::amax(x, dims, tk::keepdim));
  out.assign(powers / tk::sum(powers, dims, tk::keepdim));
  check_close(out, expected, {.relative = std::max(tolerance_of<T>.relative, 1e-5)});
}

template <class T>
void check_rows_broadcast_back() {
  for (unsigned seed = 0; seed < case_count; ++seed) {
    CAPTURE(seed);
    Cases cases(seed + 9000);
    const tk::Shape shape = cases.shape();
    std::vector<int> dims;
    const tk::Shape kept = cases.collapsed(shape, &dims);
    check_softmax<T>(cases, shape, kept, dims);
  }
  // Held by a block, by each size of cluster, and too long for any.
  for (const int64_t length : {9001, 20000, 50257, 131072, 400003, 1500000}) {
    Cases cases(static_cast<unsigned>(length));
    check_softmax<T>(cases, {3, length}, {3, 1}, {1});
  }
}

}  // namespace

TEST_CASE("maps are right on any layout") {
  check_maps<float, float>();
  check_maps<tk::bfloat16, tk::bfloat16>();
  check_maps<std::int8_t, std::int8_t>();
  check_maps<double, tk::half>();
}

TEST_CASE("shifted views of one tensor are right on any layout") {
  check_shifted_maps<float>();
  check_shifted_maps<std::int8_t>();
}

TEST_CASE("reductions are right on any layout") {
  check_reductions<float>();
  check_reductions<tk::bfloat16>();
}

TEST_CASE("a reduction that is broadcast back is right on any layout") {
  check_rows_broadcast_back<float>();
  check_rows_broadcast_back<tk::bfloat16>();
}

#if defined(__CUDACC__)
TEST_CASE("passes are right on a card without clusters or bulk copies, and with little shared memory") {
  tk::detail::GpuProfile& profile = tk::detail::device_state(0).profile;
  const tk::detail::GpuProfile real = std::exchange(profile, tk::detail::profile_for(40, 64 << 10, 64 << 10, false));
  check_maps<tk::bfloat16, tk::bfloat16>();
  check_shifted_maps<float>();
  check_reductions<float>();
  check_rows_broadcast_back<float>();
  profile = real;
}
#endif
