// The ops of sort.hpp and matmul.hpp. All but matmul allocate their results, as PyTorch's do.

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <stdexcept>
#include <vector>

#include <tensorkit/matmul.hpp>
#include <tensorkit/sort.hpp>

#include "workload.hpp"

namespace bench {
namespace {

enum class Op : std::uint8_t { cumsum, cumprod, sort, argsort, topk, median };

constexpr int64_t top = 50;

/// Of the last row.
template <Op Kind>
void check_scan(const std::vector<float>& x, const std::vector<float>& result) {
  double total = Kind == Op::cumsum ? 0 : 1;
  for (std::size_t i = 0; i < x.size(); ++i) {
    total = Kind == Op::cumsum ? total + x[i] : total * x[i];
    if (!(std::abs(result[i] - total) <= 1e-5 * (std::abs(total) + std::sqrt(static_cast<double>(i + 1))))) {
      throw std::runtime_error("a running total is wrong");
    }
  }
}

/// Sampled places of the last row: each index must have as many elements before it as its place says.
void check_places(const std::vector<float>& x, const std::vector<int64_t>& indices, int64_t first, bool descending) {
  for (const int64_t place : sample(static_cast<int64_t>(indices.size()), 4)) {
    const int64_t index = indices[place];
    const float value = x.at(index);
    const double before = parallel_sum(static_cast<int64_t>(x.size()), [&](int64_t i) {
      return x[i] == value ? i < index : (x[i] < value) != descending;
    });
    if (static_cast<int64_t>(before) != first + place) throw std::runtime_error("an element is out of order");
  }
}

template <Op Kind, int64_t Rows, int64_t Length>
void along_rows(Run& run) {
  constexpr bool scans = Kind == Op::cumsum || Kind == Op::cumprod;
  const tk::Shape shape{Rows, Kind == Op::topk ? top : Kind == Op::median ? 1 : Length};
  const auto x = run.randn<float>({Rows, Length});
  auto values = run.output<float>(Kind == Op::argsort ? tk::Shape{0} : shape);
  auto indices = run.output<int64_t>(scans ? tk::Shape{0} : shape);
  const auto keep = [&](const auto& result) { values = result.values, indices = result.indices; };
  run.time([&] {
    if constexpr (Kind == Op::cumsum) values = tk::cumsum(x, 1);
    if constexpr (Kind == Op::cumprod) values = tk::cumprod(x, 1);
    if constexpr (Kind == Op::sort) keep(tk::sort(x, 1));
    if constexpr (Kind == Op::argsort) indices = tk::argsort(x, 1);
    if constexpr (Kind == Op::topk) keep(tk::topk(x, top, 1));
    if constexpr (Kind == Op::median) keep(tk::median(x, 1, tk::keepdim));
  });
  if constexpr (scans) {
    check_scan<Kind>(x[-1].to_vector(), values[-1].to_vector());
  } else {
    check_places(x[-1].to_vector(), indices[-1].to_vector(), Kind == Op::median ? (Length - 1) / 2 : 0,
                 Kind == Op::topk);
  }
}

template <class T>
void square_product(Run& run) {
  constexpr int64_t side = 4096;
  const auto a = run.randn<T>({side, side}), b = run.randn<T>({side, side});
  auto out = run.output<T>({side, side});
  run.time([&] { out.assign(tk::matmul(a, b)); });
  const auto ha = a.to_vector(), hb = b.to_vector();
  const auto result = run.read(out);
  for (const int64_t i : sample(side * side, 64)) {
    double sum = 0;
    for (int64_t k = 0; k < side; ++k)
      sum += static_cast<double>(ha[i / side * side + k]) * static_cast<double>(hb[k * side + i % side]);
    result.expect(i, sum, 64);
  }
}

constexpr int64_t one_row = int64_t{1} << 26;

const Registration engines_suite("engines", {
                                                {"cumsum_rows_f32", along_rows<Op::cumsum, 4096, 50257>},
                                                {"cumprod_rows_f32", along_rows<Op::cumprod, 4096, 50257>},
                                                {"sort_rows_f32", along_rows<Op::sort, 4096, 50257>},
                                                {"argsort_rows_f32", along_rows<Op::argsort, 4096, 50257>},
                                                {"topk_rows_f32", along_rows<Op::topk, 4096, 50257>},
                                                {"median_rows_f32", along_rows<Op::median, 4096, 50257>},
                                                {"cumsum_one_row_f32", along_rows<Op::cumsum, 1, one_row>},
                                                {"cumprod_one_row_f32", along_rows<Op::cumprod, 1, one_row>},
                                                {"sort_one_row_f32", along_rows<Op::sort, 1, one_row>},
                                                {"argsort_one_row_f32", along_rows<Op::argsort, 1, one_row>},
                                                {"topk_one_row_f32", along_rows<Op::topk, 1, one_row>},
                                                {"median_one_row_f32", along_rows<Op::median, 1, one_row>},
                                                {"matmul_4096_bf16", square_product<tk::bfloat16>},
                                                {"matmul_4096_f32", square_product<float>},
                                            });

}  // namespace
}  // namespace bench
