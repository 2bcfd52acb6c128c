// Sums, products and moments.

#include <cmath>
#include <limits>

#include "workload.hpp"

namespace bench {
namespace {

/// The scale of the rounding errors in a sum of standard normal values. It allows for long serial runs.
double sum_scale(int64_t terms) { return 16 * std::sqrt(static_cast<double>(terms)); }

void sum_all_f32(Run& run) {
  const auto x = run.randn<float>({n});
  auto out = run.output<float>({});
  run.time([&] { out.assign(tk::sum(x)); });

  const auto hx = run.read(x).whole();
  run.read(out).expect(0, parallel_sum(n, [&](int64_t i) { return hx[i]; }), sum_scale(n));
}

template <class T, int64_t Rows, int64_t Columns>
void sum_rows(Run& run) {
  const auto x = run.randn<T>({Rows, Columns});
  auto out = run.output<T>({Rows});
  run.time([&] { out.assign(tk::sum(x, 1)); });

  const auto hx = run.read(x), result = run.read(out);
  for (const int64_t row : sample(Rows)) {
    double sum = 0;
    for (int64_t column = 0; column < Columns; ++column) sum += hx[row * Columns + column];
    result.expect(row, sum, sum_scale(Columns));
  }
}

template <int64_t Rows, int64_t Columns>
void sum_columns(Run& run) {
  const auto x = run.randn<float>({Rows, Columns});
  auto out = run.output<float>({Columns});
  run.time([&] { out.assign(tk::sum(x, 0)); });

  const auto hx = run.read(x).whole(), result = run.read(out);
  for (const int64_t column : sample(Columns, 64)) {
    result.expect(column, parallel_sum(Rows, [&](int64_t row) { return hx[row * Columns + column]; }), sum_scale(Rows));
  }
}

void prod_middle_f32(Run& run) {
  constexpr int64_t outer = 4096 / cut, middle = 129, inner = 511;
  const auto x = run.randn<float>({outer, middle, inner});
  auto out = run.output<float>({outer, inner});
  run.time([&] { out.assign(tk::prod(x, 1)); });

  // These products lie near the smallest float, so partial ones lose bits to underflow.
  constexpr double underflow = 1e6 * static_cast<double>(std::numeric_limits<float>::min());
  const auto hx = run.read(x), result = run.read(out);
  for (const int64_t i : sample(outer * inner, 256)) {
    double product = 1;
    for (int64_t m = 0; m < middle; ++m) product *= hx[(i / inner * middle + m) * inner + i % inner];
    result.expect(i, product, 4 * std::abs(product) + underflow);
  }
}

void var_mean_channels_f16(Run& run) {
  constexpr int64_t images = 512 / cut, channels = 256, side = 56, pixels = side * side, count = images * pixels;
  const auto x = run.randn<tk::half>({images, channels, side, side});
  auto var = run.output<tk::half>({channels}), mean = run.output<tk::half>({channels});
  run.time([&] { tk::assign(tk::tie(var, mean), tk::var_mean(x, {0, 2, 3})); });

  const auto hx = run.read(x), result_var = run.read(var), result_mean = run.read(mean);
  for (const int64_t channel : sample(channels, 8)) {
    double sum = 0, squares = 0;
    for (int64_t i = 0; i < count; ++i) {
      const double value = hx[(i / pixels * channels + channel) * pixels + i % pixels];
      sum += value;
      squares += value * value;
    }
    result_mean.expect(channel, sum / count, sum_scale(count) / count);
    result_var.expect(channel, (squares - sum * sum / count) / (count - 1));
  }
}

const Registration reductions_workloads{
    {"sum_all_f32", sum_all_f32},
    {"sum_rows_bf16", sum_rows<tk::bfloat16, 131072 / cut, 4096>},
    {"sum_columns_f32", sum_columns<65536 / cut, 4096>},
    {"sum_rows_of_3_f32", sum_rows<float, n / 4, 3>},
    {"sum_3_columns_f32", sum_columns<n / 4, 3>},
    {"prod_middle_f32", prod_middle_f32},
    {"var_mean_channels_f16", var_mean_channels_f16},
};

}  // namespace
}  // namespace bench
