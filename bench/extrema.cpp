// Minima and maxima, and where they are.

#include <cmath>
#include <functional>
#include <stdexcept>
#include <string>
#include <vector>

#include "workload.hpp"

namespace bench {
namespace {

/// The first i below `count` whose value(i) no other is better than.
int64_t first_best(int64_t count, const auto& value, const auto& better) {
  int64_t best = 0;
  double best_value = value(0);
  for (int64_t i = 1; i < count; ++i) {
    if (const double candidate = value(i); better(candidate, best_value)) {
      best = i;
      best_value = candidate;
    }
  }
  return best;
}

void max_all_f16(Run& run) {
  const auto x = run.randn<tk::half>({2 * n});
  auto out = run.output<tk::half>({});
  run.time([&] { out.assign(tk::max(x)); });

  // Counting runs on all threads, which a search would not.
  const auto hx = run.read(x).whole();
  const double largest = run.read(out)[0];
  if (parallel_sum(2 * n, [&](int64_t i) { return hx[i] > largest; }) != 0 ||
      parallel_sum(2 * n, [&](int64_t i) { return hx[i] == largest; }) == 0) {
    throw std::runtime_error(std::to_string(largest) + " is not the largest value");
  }
}

template <class T, int64_t Rows, int64_t Columns>
void min_index_rows(Run& run) {
  const auto x = run.randn<T>({Rows, Columns});
  auto values = run.output<T>({Rows});
  auto indices = run.output<int64_t>({Rows});
  run.time([&] { tk::assign(tk::tie(values, indices), tk::min(x, 1)); });

  const std::vector<int64_t> rows = sample(Rows);
  const auto hx = std::ssize(rows) == Rows ? run.read(x).whole() : run.read(x);
  const auto result_values = run.read(values);
  const auto result_indices = run.read(indices);
  for (const int64_t row : rows) {
    const auto value = [&](int64_t column) { return hx[row * Columns + column]; };
    const int64_t best = first_best(Columns, value, std::less{});
    result_values.expect(row, value(best));
    result_indices.expect(row, static_cast<double>(best));
  }
}

void max_index_columns_bf16(Run& run) {
  constexpr int64_t rows = 131072 / cut, columns = 4096;
  const auto x = run.randn<tk::bfloat16>({rows, columns});
  auto values = run.output<tk::bfloat16>({columns});
  auto indices = run.output<int64_t>({columns});
  run.time([&] { tk::assign(tk::tie(values, indices), tk::max(x, 0)); });

  const auto hx = run.read(x).whole(), result_values = run.read(values);
  const auto result_indices = run.read(indices);
  for (const int64_t column : sample(columns, 64)) {
    const auto value = [&](int64_t row) { return hx[row * columns + column]; };
    const int64_t best = first_best(rows, value, std::greater{});
    result_values.expect(column, value(best));
    result_indices.expect(column, static_cast<double>(best));
  }
}

void min_backward_f32(Run& run) {
  constexpr int64_t rows = 262144 / cut, columns = 1000;
  const auto grad = run.randn<float>({rows, 1});
  const auto indices = run.randint<int64_t>(0, columns, {rows, 1});
  auto out = run.output<float>({rows, columns});
  run.time([&] { out.assign(tk::min_backward(grad, indices, out.shape(), 1)); });

  const auto hgrad = run.read(grad), result = run.read(out);
  const auto hindices = run.read(indices);
  for (const int64_t row : sample(rows)) {
    for (int64_t column = 0; column < columns; ++column) {
      result.expect(row * columns + column, hindices[row] == static_cast<double>(column) ? hgrad[row] : 0);
    }
  }
}

void nearest_centroid_f32(Run& run) {
  constexpr int64_t points = (1 << 20) / cut, centroids = 64, dims = 16;
  const auto x = run.randn<float>({points, 1, dims}), c = run.randn<float>({1, centroids, dims});
  auto out = run.output<int64_t>({points});
  run.time([&] { out.assign(tk::argmin(tk::sum(tk::square(x - c), 2), 1)); });

  const auto hx = run.read(x), hc = run.read(c);
  const auto result = run.read(out);
  for (const int64_t point : sample(points)) {
    const auto distance = [&](int64_t centroid) {
      double sum = 0;
      for (int64_t d = 0; d < dims; ++d) sum += std::pow(hx[point * dims + d] - hc[centroid * dims + d], 2);
      return sum;
    };
    const int64_t best = first_best(centroids, distance, std::less{});
    const auto chosen = static_cast<int64_t>(result[point]);
    // In float, a centroid that is all but as near may win.
    const bool is_tie = chosen >= 0 && chosen < centroids && distance(chosen) <= distance(best) * (1 + 1e-5);
    if (!is_tie) result.expect(point, static_cast<double>(best));
  }
}

const Registration extrema_workloads{
    {"max_all_f16", max_all_f16},
    {"min_index_rows_f32", min_index_rows<float, 262144 / cut, 1000>},
    {"min_index_rows_of_17_f16", min_index_rows<tk::half, n / 16, 17>},
    {"min_index_4_rows_f32", min_index_rows<float, 4, n / 4>},
    {"max_index_columns_bf16", max_index_columns_bf16},
    {"min_backward_f32", min_backward_f32},
    {"nearest_centroid_f32", nearest_centroid_f32},
};

}  // namespace
}  // namespace bench
