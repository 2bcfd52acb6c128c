// Seeded random shapes and views through each kind of pass, against plain loops. Layouts are run-time data, so a few
// formulas reach every strategy of a back end.

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <utility>
#include <vector>

#include "support/random_views.hpp"
#include "support/testing.hpp"

namespace {

using namespace testing;
using std::int64_t;

Values whole_noise(int64_t count, unsigned seed) {
  Values values = noise(count, seed);
  for (double& value : values) value = std::floor(value);
  return values;
}

/// Small whole numbers make every result exact.
template <class T, class U>
void check_maps() {
  for (unsigned seed = 0; seed < case_count(200); ++seed) {
    RandomViews views(seed);
    const tk::Shape shape = views.shape();
    const tk::Shape small = views.below(2) == 0 ? shape : views.collapsed(shape);
    const Values a = whole_noise(shape.numel(), seed);
    const Values b = whole_noise(small.numel(), seed + 1000);
    const auto from = RandomViews::broadcast_indices(shape, small);
    Values expected(a.size());
    for (std::size_t i = 0; i < a.size(); ++i) expected[i] = a[i] * 3 + b[from[i]];

    const auto x = views.view_of<T>(a, shape);
    const auto y = views.view_of<U>(b, small);
    const bool in_place = views.below(4) == 0;
    const auto out = in_place ? x : views.view_of<T>(Values(a.size(), 100), shape);
    CAPTURE(seed, shape, small, x.strides(), y.strides(), out.strides());
    out.assign(x * 3 + y);
    check_equal(out, expected);
    if (in_place) continue;
    // Nothing outside the view was written.
    Values after = views.read_last_memory();
    for (std::size_t i = 0; i < after.size(); ++i) after[i] = views.last_memory[i] == 100 ? 100 : after[i];
    check_values(after, views.last_memory);
  }
}

/// Two windows of one tensor that are a little apart, as in a stencil.
template <class T>
void check_shifted_maps() {
  for (unsigned seed = 0; seed < case_count(200); ++seed) {
    RandomViews views(seed + 2000);
    const tk::Shape shape = views.shape();
    const Values values = whole_noise(shape.numel(), seed);
    const auto whole = views.view_of<T>(values, shape);
    Tensor<T> windows[] = {whole, whole};
    int64_t starts[] = {0, 0};
    tk::Shape strides = shape;
    int64_t stride = 1;
    for (int d = shape.size() - 1; d >= 0; stride *= shape[d--]) {
      const int64_t shift = views.below(2) * views.below(std::min<int64_t>(shape[d], 4));
      const int64_t ahead = views.below(2);
      windows[ahead] = windows[ahead].slice(d, shift);
      windows[1 - ahead] = windows[1 - ahead].slice(d, 0, shape[d] - shift);
      starts[ahead] += shift * stride;
      strides[d] = stride;
    }
    Values expected;
    RandomViews::for_each_offset(windows[0].shape(), strides, [&](std::size_t, int64_t at) {
      expected.push_back(values[static_cast<std::size_t>(starts[0] + at)] * 3 +
                         values[static_cast<std::size_t>(starts[1] + at)]);
    });
    const auto out = views.view_of<T>(Values(expected.size()), windows[0].shape());
    CAPTURE(seed, shape, whole.strides(), out.shape());
    out.assign(windows[0] * 3 + windows[1]);
    check_equal(out, expected);
  }
}

template <class T>
void check_reductions() {
  for (unsigned seed = 0; seed < case_count(200); ++seed) {
    RandomViews views(seed + 5000);
    const tk::Shape shape = views.shape();
    std::vector<int> dims;
    const tk::Shape kept = views.collapsed(shape, &dims);
    const Values values = noise(shape.numel(), seed);
    const auto into = RandomViews::broadcast_indices(shape, kept);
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

    const auto x = views.view_of<T>(values, shape);
    const auto sum = views.view_of<T>(Values(results), kept);
    const auto index = views.view_of<int64_t>(Values(results), kept);
    const auto variance = views.view_of<T>(Values(results), kept);
    const auto minimum = views.view_of<T>(Values(results), kept);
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
void check_softmax(RandomViews& views, const tk::Shape& shape, const tk::Shape& kept, const std::vector<int>& dims) {
  const Values values = noise(shape.numel(), 3);
  const auto into = RandomViews::broadcast_indices(shape, kept);
  Values totals(static_cast<std::size_t>(kept.numel()));
  for (std::size_t i = 0; i < values.size(); ++i) totals[into[i]] += std::exp(values[i]);
  Values expected(values.size());
  for (std::size_t i = 0; i < values.size(); ++i) expected[i] = std::exp(values[i]) / totals[into[i]];

  const auto x = views.view_of<T>(values, shape);
  const auto out = views.below(3) == 0 ? x : views.view_of<T>(values, shape);
  CAPTURE(shape, kept, x.strides(), out.strides());
  const auto powers = tk::exp(x - tk::amax(x, dims, tk::keepdim));
  out.assign(powers / tk::sum(powers, dims, tk::keepdim));
  check_close(out, expected, {.relative = std::max(tolerance_of<T>.relative, 1e-5)});
}

template <class T>
void check_rows_broadcast_back() {
  for (unsigned seed = 0; seed < case_count(200); ++seed) {
    CAPTURE(seed);
    RandomViews views(seed + 9000);
    const tk::Shape shape = views.shape();
    std::vector<int> dims;
    const tk::Shape kept = views.collapsed(shape, &dims);
    check_softmax<T>(views, shape, kept, dims);
  }
  // Held by a block, by each size of cluster, and too long for any.
  for (const int64_t length : {9001, 20000, 50257, 131072, 400003, 1500000}) {
    RandomViews views(static_cast<unsigned>(length));
    check_softmax<T>(views, {3, length}, {3, 1}, {1});
  }
}

}  // namespace

TEST_CASE("maps are right on any layout", "[layouts]") {
  check_maps<float, float>();
  check_maps<tk::bfloat16, tk::bfloat16>();
  check_maps<std::int8_t, std::int8_t>();
  check_maps<double, tk::half>();
}

TEST_CASE("shifted views of one tensor are right on any layout", "[layouts]") {
  check_shifted_maps<float>();
  check_shifted_maps<std::int8_t>();
}

TEST_CASE("reductions are right on any layout", "[layouts]") {
  check_reductions<float>();
  check_reductions<tk::bfloat16>();
}

TEST_CASE("a reduction that is broadcast back is right on any layout", "[layouts]") {
  check_rows_broadcast_back<float>();
  check_rows_broadcast_back<tk::bfloat16>();
}

#if defined(__CUDACC__)
TEST_CASE("passes are right on a card without clusters or bulk copies, and with little shared memory", "[layouts]") {
  tk::detail::cuda::DeviceProfile& profile = tk::detail::cuda::device_state(0).profile;
  const tk::detail::cuda::DeviceProfile real =
      std::exchange(profile, tk::detail::cuda::profile_for(40, 64 << 10, 64 << 10, false));
  check_maps<tk::bfloat16, tk::bfloat16>();
  check_shifted_maps<float>();
  check_reductions<float>();
  check_rows_broadcast_back<float>();
  profile = real;
}
#endif
