// Reductions whose results are broadcast back over their input.

#include <algorithm>
#include <cmath>

#include "workload.hpp"

namespace bench {
namespace {

template <class T>
void check_softmax(const HostCopy<T>& result, const HostCopy<T>& x, int64_t rows, int64_t columns) {
  for (const int64_t row : sample(rows, 16)) {
    const int64_t start = row * columns, stop = start + columns;
    double total = 0;
    for (int64_t i = start; i < stop; ++i) total += std::exp(x[i]);
    for (int64_t i = start; i < stop; ++i) {
      const double expected = std::exp(x[i]) / total;
      result.expect(i, expected, 4 * expected);
    }
  }
}

template <class T, int64_t Rows, int64_t Columns>
void softmax(Run& run) {
  const auto x = run.randn<T>({Rows, Columns});
  auto out = run.output<T>({Rows, Columns});
  run.time([&] { out.assign(tk::softmax(x, 1)); });

  check_softmax(run.read(out), run.read(x), Rows, Columns);
}

void softmax_spelled_out_4096_bf16(Run& run) {
  constexpr int64_t rows = 65536 / cut, columns = 4096;
  const auto x = run.randn<tk::bfloat16>({rows, columns});
  auto out = run.output<tk::bfloat16>({rows, columns});
  run.time([&] {
    const auto shifted = tk::exp(x - tk::amax(x, 1, tk::keepdim));
    out.assign(shifted / tk::sum(shifted, 1, tk::keepdim));
  });

  check_softmax(run.read(out), run.read(x), rows, columns);
}

void layer_norm_768_bf16(Run& run) {
  constexpr int64_t rows = 262144 / cut, columns = 768;
  const auto x = run.randn<tk::bfloat16>({rows, columns});
  const auto weight = run.randn<tk::bfloat16>({columns}), bias = run.randn<tk::bfloat16>({columns});
  auto out = run.output<tk::bfloat16>({rows, columns});
  run.time([&] { out.assign(tk::layer_norm(x, {columns}, weight, bias)); });

  const auto hx = run.read(x), hweight = run.read(weight), hbias = run.read(bias), result = run.read(out);
  for (const int64_t row : sample(rows, 256)) {
    const int64_t start = row * columns;
    double mean = 0, variance = 0;
    for (int64_t i = 0; i < columns; ++i) mean += hx[start + i] / columns;
    for (int64_t i = 0; i < columns; ++i) variance += std::pow(hx[start + i] - mean, 2) / columns;
    for (int64_t i = 0; i < columns; ++i) {
      result.expect(start + i, (hx[start + i] - mean) / std::sqrt(variance + 1e-5) * hweight[i] + hbias[i], 4);
    }
  }
}

void row_minmax_scale_f32(Run& run) {
  constexpr int64_t rows = 262144 / cut, columns = 1000;
  const auto x = run.randn<float>({rows, columns});
  auto out = run.output<float>({rows, columns});
  run.time([&] {
    const auto lowest = tk::amin(x, 1, tk::keepdim);
    out.assign((x - lowest) / (tk::amax(x, 1, tk::keepdim) - lowest));
  });

  const auto hx = run.read(x), result = run.read(out);
  for (const int64_t row : sample(rows, 256)) {
    const int64_t start = row * columns, stop = start + columns;
    double lowest = hx[start], highest = lowest;
    for (int64_t i = start; i < stop; ++i) {
      lowest = std::min(lowest, hx[i]);
      highest = std::max(highest, hx[i]);
    }
    for (int64_t i = start; i < stop; ++i) result.expect(i, (hx[i] - lowest) / (highest - lowest), 1);
  }
}

const Registration normalizations_workloads{
    {"softmax_4096_bf16", softmax<tk::bfloat16, 65536 / cut, 4096>},
    {"softmax_spelled_out_4096_bf16", softmax_spelled_out_4096_bf16},
    {"softmax_131072_f32", softmax<float, 2048 / cut, 131072>},
    {"layer_norm_768_bf16", layer_norm_768_bf16},
    {"row_minmax_scale_f32", row_minmax_scale_f32},
};

}  // namespace
}  // namespace bench
