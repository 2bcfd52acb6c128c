// Whole formulas in one pass, and what happens when that cannot be.

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <tuple>
#include <utility>

#include "support/fused_formulas.hpp"
#include "support/testing.hpp"

#if defined(__CUDACC__)
#include "support/cuda_tools.cuh"
#endif

namespace {

using namespace testing;
using std::size_t;
using Row = std::span<double>;

constexpr size_t rows = 512, columns = 4096;

/// Evaluates formulas. On CUDA it also holds `explain` to the kernels and the memory that this really takes.
template <class... Es>
auto evaluated(const tk::Explanation& plan, const std::tuple<Es...>& es) {
  auto outs = std::apply([](const auto&... e) { return std::tuple{tk::empty_like(e)...}; }, es);
  const auto run = [&] { tk::assign(std::apply([](const auto&... out) { return tk::tie(out...); }, outs), es); };
#if defined(__CUDACC__)
  {
    const CountingAllocator counter;
    run();
    CHECK(counter.counts()->peak == plan.temporary_bytes);
  }
  tk::synchronize(backend);
  const Stream stream;
  CHECK(Graph(stream, run).kernels() == plan.kernels);
#else
  run();
  CHECK(tk::to_string(plan).ends_with("temporary bytes: " + std::to_string(plan.temporary_bytes)));
#endif
  return outs;
}

template <class... Es>
auto in_one_kernel(const std::tuple<Es...>& es) {
  const tk::Explanation plan = tk::explain(es);
  INFO(plan.account);
  CHECK(plan.kernels == 1);
  CHECK(plan.temporary_bytes == 0);
  return evaluated(plan, es);
}

template <tk::Expression E>
auto in_one_kernel(const E& e) {
  return std::get<0>(in_one_kernel(std::tuple{e}));
}

/// For what takes several kernels, but at most a byte of temporaries for each ten results.
template <tk::Expression E>
auto with_small_temporaries(const E& e) {
  const tk::Explanation plan = tk::explain(e);
  INFO(plan.account);
  CHECK(plan.kernels > 1);
  CHECK(std::cmp_less_equal(plan.temporary_bytes, e.numel() / 10));
  return std::get<0>(evaluated(plan, std::tuple{e}));
}

/// `values` after `change` has been applied to each row.
Values by_rows(Values values, size_t length, void (*change)(Row)) {
  for (size_t first = 0; first < values.size(); first += length) change(Row(values).subspan(first, length));
  return values;
}

/// Noise whose range differs from row to row, so that one row's statistics do not fit another.
Values uneven_rows(size_t count, size_t length) {
  Values values = noise(static_cast<std::int64_t>(count * length));
  for (size_t i = 0; i < values.size(); ++i) values[i] *= static_cast<double>(1 + i / length % 7) / 4;
  return values;
}

double mean_of(Row row, int power) {
  double sum = 0;
  for (const double x : row) sum += power == 1 ? x : x * x;
  return sum / static_cast<double>(row.size());
}

void plain_softmax(Row row) {
  double sum = 0;
  for (double& x : row) sum += x = std::exp(x);
  for (double& x : row) x /= sum;
}

void plain_standardize(Row row) {
  const double mean = mean_of(row, 1), scale = 1 / std::sqrt(mean_of(row, 2) - mean * mean + 1e-5);
  for (double& x : row) x = (x - mean) * scale;
}

constexpr Tolerance for_probabilities{.relative = 4e-6};

/// A row that fits in a cache or a cluster of blocks, or else one that fits in any GPU's block.
size_t long_row() {
#if defined(__CUDACC__)
  int has_clusters = 0;
  require_success(cudaDeviceGetAttribute(&has_clusters, cudaDevAttrClusterLaunch, backend.device));
  if (has_clusters == 0) return 10000;
#endif
  return 131072;
}

TEST_CASE("a softmax that is spelled out is one kernel", "[fusion]") {
  for (const auto& [count, length] : {std::pair<size_t, size_t>{rows, columns}, {70000, 3}, {5, long_row()}}) {
    CAPTURE(count, length);
    const Values values = uneven_rows(count, length);
    const auto x = make<float>(values, {count, length});
    check_close(in_one_kernel(formulas::softmax(x)), by_rows(values, length, plain_softmax), for_probabilities);
  }
}

TEST_CASE("a large softmax down columns is one kernel", "[fusion]") {
  for (const size_t length : {size_t{101}, long_row() / 64 + 1}) {
    CAPTURE(length);
    const size_t count = 9'000'000 / length;
    const Values values = uneven_rows(count, length);
    const Tensor<float> x = make<float>(values, {count, length}).transpose(0, 1).contiguous();
    check_close(in_one_kernel(formulas::softmax(x, 0)).transpose(0, 1), by_rows(values, length, plain_softmax),
                for_probabilities);
  }
}

TEST_CASE("scaling and quantising rows are one kernel each", "[fusion]") {
  const Values values = uneven_rows(rows, columns);
  const auto x = make<float>(values, {rows, columns});
  check_close(in_one_kernel(formulas::min_max_scaled(x)), by_rows(values, columns, [](Row row) {
                const auto [low, high] = std::ranges::minmax(row);
                for (double& value : row) value = (value - low) / (high - low);
              }));

  // In float, because some quotients are within a rounding of a tie.
  Values whole = values, scales(rows);
  for (size_t i = 0; i < values.size(); ++i) {
    scales[i / columns] = std::max<double>(scales[i / columns], static_cast<float>(std::abs(values[i])) / 127);
  }
  for (size_t i = 0; i < values.size(); ++i)
    whole[i] = std::nearbyint(static_cast<float>(values[i] / scales[i / columns]));
  const auto [bytes, scale] = in_one_kernel(formulas::quantized(x));
  check_equal(scale, scales);
  check_equal(bytes, whole);
}

TEST_CASE("a residual add with RMSNorm gives both outputs from one kernel", "[fusion]") {
  const Values values = uneven_rows(rows, columns), residual = noise(rows * columns, 1), weight = noise(columns, 2);
  Values sums = values;
  for (size_t i = 0; i < sums.size(); ++i) sums[i] += residual[i];
  Values expected = by_rows(sums, columns, [](Row row) {
    const double scale = 1 / std::sqrt(mean_of(row, 2) + 1e-6);
    for (double& x : row) x *= scale;
  });
  for (size_t i = 0; i < sums.size(); ++i) expected[i] *= weight[i % columns];

  const auto [sum, normal] = in_one_kernel(formulas::add_and_norm(
      make<float>(values, {rows, columns}), make<float>(residual, {rows, columns}), make(weight)));
  check_equal(sum, sums);
  check_close(normal, expected);
}

TEST_CASE("an Adam step updates three tensors in one kernel", "[fusion]") {
  constexpr size_t count = rows * columns;
  Values p = noise(count, 1), m = noise(count, 2), v = noise(count, 3);
  const Values grad = noise(count, 4);
  for (double& x : v) x = std::abs(x) + 0.5;
  const auto parameters = make(p), first = make(m), second = make(v);
  const auto step = formulas::adam_step(parameters, first, second, make(grad));
  in_one_kernel(step);
  tk::assign(tk::tie(parameters, first, second), step);
  for (size_t i = 0; i < count; ++i) {
    m[i] = 0.9 * m[i] + 0.1 * grad[i];
    v[i] = 0.999 * v[i] + 0.001 * grad[i] * grad[i];
    p[i] -= 0.01 * m[i] / (std::sqrt(v[i]) + 1e-8);
  }
  check_close(parameters, p);
  check_close(first, m);
  check_close(second, v);
}

TEST_CASE("a rotary embedding is one kernel", "[fusion]") {
  constexpr size_t heads = 32, width = 128, half = width / 2;
  const Values x = noise(rows * heads * width), cos = noise(rows * width, 1), sin = noise(rows * width, 2);
  Values expected = x;
  for (size_t i = 0; i < x.size(); ++i) {
    const size_t angle = i / (heads * width) * width + i % width;
    expected[i] = x[i] * cos[angle] + (i % width < half ? -x[i + half] : x[i - half]) * sin[angle];
  }
  check_equal(in_one_kernel(formulas::rotary(make<float>(x, {rows, heads, width}), make<float>(cos, {rows, 1, width}),
                                             make<float>(sin, {rows, 1, width}))),
              expected);
}

/// Room for the partial results of a reduction that is split, but not for `pairs` values.
template <tk::Expression E>
auto without_pairs(const E& e, size_t pairs) {
  const tk::Explanation plan = tk::explain(e);
  INFO(plan.account);
  CHECK(plan.kernels == 1);
  CHECK(plan.temporary_bytes < pairs / 10);
  return std::get<0>(evaluated(plan, std::tuple{e}));
}

TEST_CASE("the nearest centroid is found without storing distances", "[fusion]") {
  constexpr size_t count = 4096, clusters = 64, features = 16;
  const Values points = noise(count * features, 1), centroids = noise(clusters * features, 2);
  Values expected(count);
  for (size_t p = 0; p < count; ++p) {
    double best = inf;
    for (size_t c = 0; c < clusters; ++c) {
      double distance = 0;
      for (size_t f = 0; f < features; ++f)
        distance += std::pow(points[p * features + f] - centroids[c * features + f], 2);
      if (distance < best) std::tie(best, expected[p]) = std::pair{distance, static_cast<double>(c)};
    }
  }
  const auto nearest =
      formulas::nearest_centroid(make<float>(points, {count, features}), make<float>(centroids, {clusters, features}));
  check_equal(without_pairs(nearest, count * clusters), expected);
}

TEST_CASE("N-body forces are summed without storing pairs", "[fusion]") {
  constexpr size_t bodies = 1024;
  const Values at = noise(bodies * 3, 1);
  Values masses = noise(bodies, 2), expected(bodies * 3);
  for (double& mass : masses) mass = std::abs(mass) / 64;
  for (size_t i = 0; i < bodies; ++i) {
    for (size_t j = 0; j < bodies; ++j) {
      double square = 0.25;
      for (size_t k = 0; k < 3; ++k) square += (at[3 * j + k] - at[3 * i + k]) * (at[3 * j + k] - at[3 * i + k]);
      const double pull = masses[j] / (square * std::sqrt(square));
      for (size_t k = 0; k < 3; ++k) expected[3 * i + k] += (at[3 * j + k] - at[3 * i + k]) * pull;
    }
  }
  check_close(without_pairs(formulas::accelerations(make<float>(at, {bodies, 3}), make(masses)), bodies * bodies),
              expected);
}

TEST_CASE("layer_norm and group_norm are one kernel each", "[fusion]") {
  constexpr size_t channels = 128, groups = 32, pixels = 1024;
  const Values values = uneven_rows(rows, columns), weight = noise(columns, 1), bias = noise(columns, 2);
  const auto x = make<float>(values, {rows, columns}), w = make(weight), b = make(bias);
  Values layers = by_rows(values, columns, plain_standardize), grouped = layers;
  for (size_t i = 0; i < values.size(); ++i) {
    layers[i] = layers[i] * weight[i % columns] + bias[i % columns];
    grouped[i] = grouped[i] * weight[i / pixels % channels] + bias[i / pixels % channels];
  }
  constexpr Tolerance after_a_bias{.relative = 2e-6, .absolute = 2e-6};  // which cancels terms of up to 4
  check_close(in_one_kernel(tk::layer_norm(x, {columns}, w, b)), layers, after_a_bias);
  const auto images = x.view({-1, channels, 32, 32});
  check_close(in_one_kernel(tk::group_norm(images, groups, w.narrow(0, 0, channels), b.narrow(0, 0, channels))),
              grouped, after_a_bias);
}

TEST_CASE("rows that are too long to hold on chip take several kernels", "[fusion]") {
  constexpr size_t length = 1'500'001;
  const Values values = uneven_rows(2, length), expected = by_rows(values, length, plain_softmax);
  const auto x = make<float>(values, {2, length});
  check_close(with_small_temporaries(formulas::softmax(x)), expected, for_probabilities);
  check_close(with_small_temporaries(formulas::softmax(x.transpose(0, 1).contiguous(), 0)).transpose(0, 1), expected,
              for_probabilities);
}

TEST_CASE("reductions over different dimensions go through small temporaries", "[fusion]") {
  const Values values = uneven_rows(rows, columns);
  Values row_means(rows), column_means(columns), expected = values;
  for (size_t i = 0; i < values.size(); ++i) {
    row_means[i / columns] += values[i] / columns;
    column_means[i % columns] += values[i] / rows;
  }
  for (size_t i = 0; i < values.size(); ++i) expected[i] -= row_means[i / columns] + column_means[i % columns];
  check_close(with_small_temporaries(formulas::doubly_centred(make<float>(values, {rows, columns}))), expected);
}

}  // namespace
