// What a launch costs, how time grows with size, and fused formulas against their steps one by one.

#include <cmath>
#include <cstddef>
#include <cstdint>
#include <cstdlib>
#include <new>
#include <stdexcept>

#include "workload.hpp"

namespace {
thread_local std::int64_t heap_allocations = 0;
}  // namespace

#ifndef __CUDA_ARCH__
[[gnu::noinline]] void* operator new(std::size_t bytes) {
  ++heap_allocations;
  if (void* memory = std::malloc(bytes == 0 ? 1 : bytes)) return memory;
  throw std::bad_alloc();
}
[[gnu::noinline]] void operator delete(void* memory) noexcept { std::free(memory); }
[[gnu::noinline]] void operator delete(void* memory, std::size_t /*bytes*/) noexcept { std::free(memory); }
#endif

namespace bench {

__global__ void bare_kernel(float* out, const float* a, const float* b) {
  const unsigned i = blockIdx.x * blockDim.x + threadIdx.x;
  out[i] = a[i] + b[i];
}

namespace {

/// A launch row's milliseconds are for this many calls, and so are one call's microseconds.
constexpr int launches = 1000;

template <bool IsBare>
void small_add(Run& run) {
  const auto a = run.randn<float>({1024}), b = run.randn<float>({1024});
  auto out = run.output<float>({1024});
  run.time([&] {
    for (int i = 0; i < launches; ++i) {
      if (IsBare) {
        bare_kernel<<<4, 256>>>(out.data(), a.data(), b.data());
      } else {
        out.assign(a + b);
      }
    }
  });
  const int64_t before = heap_allocations;
  out.assign(a + b);
  if (heap_allocations != before) throw std::runtime_error("the assignment allocated on the heap");
  const auto ha = run.read(a), hb = run.read(b), result = run.read(out);
  for (const int64_t i : sample(1024)) result.expect(i, ha[i] + hb[i]);
}

void check_row_sums(Run& run, const tk::Tensor<float, Backend>& x, const tk::Tensor<float, Backend>& sums) {
  const auto hx = run.read(x), result = run.read(sums);
  const int64_t length = x.numel() / sums.numel();
  for (const int64_t row : sample(sums.numel(), 16)) {
    double sum = 0;
    for (int64_t k = 0; k < length; ++k) sum += hx[row * length + k];
    result.expect(row, sum, 16 * std::sqrt(static_cast<double>(length)));
  }
}

void small_row_sums(Run& run) {
  const auto x = run.randn<float>({32, 32});
  auto out = run.output<float>({32});
  run.time([&] {
    for (int i = 0; i < launches; ++i) out.assign(tk::sum(x, 1));
  });
  check_row_sums(run, x, out);
}

template <int LogCount>
void scaled_add(Run& run) {
  const auto a = run.randn<float>({int64_t{1} << LogCount}), b = run.randn<float>(a.shape());
  auto out = run.output<float>(a.shape());
  run.time([&] { out.assign(a + b); });
  const auto ha = run.read(a), hb = run.read(b), result = run.read(out);
  for (const int64_t i : sample(out.numel(), 64)) result.expect(i, ha[i] + hb[i]);
}

template <int LogCount>
void scaled_column_sums(Run& run) {
  constexpr int64_t columns = 64, rows = (int64_t{1} << LogCount) / columns;
  auto x = run.output<float>({rows, columns});
  const auto pattern = run.randn<float>({columns});
  x.assign(pattern);
  auto out = run.output<float>({columns});
  run.time([&] { out.assign(tk::sum(x, 0)); });
  if (tk::explain(tk::sum(x, 0)).temporary_bytes * 100 > sizeof(float) << LogCount) {
    throw std::runtime_error("the temporaries take over 1% of the input");
  }
  const auto each = run.read(pattern), result = run.read(out);
  for (const int64_t column : sample(columns)) result.expect(column, each[column] * rows, 4 * rows);
}

/// Softmax down the middle dimension. Its steps, evaluated one by one, write only the rows' own numbers.
template <int64_t Length, int64_t Inner, bool IsFused>
void middle_softmax(Run& run) {
  constexpr int64_t outer = (int64_t{1} << 27) / Length / Inner;
  const auto x = run.randn<float>({outer, Length, Inner});
  auto out = run.output<float>(x.shape());
  run.time([&] {
    if (IsFused) return void(out.assign(tk::softmax(x, 1)));
    const tk::Tensor greatest = tk::amax(x, 1, tk::keepdim);
    const tk::Tensor total = tk::sum(tk::exp(x - greatest), 1, tk::keepdim);
    out.assign(tk::exp(x - greatest) / total);
  });
  const auto hx = run.read(x), result = run.read(out);
  double total = 0;
  for (int64_t k = 0; k < Length; ++k) total += std::exp(hx[k * Inner]);
  for (const int64_t k : sample(Length, 64)) result.expect(k * Inner, std::exp(hx[k * Inner]) / total, 1.0 / Length);
}

const Registration launch_suite("launch", {
                                              {"bare_kernel_1024", small_add<true>},
                                              {"add_1024", small_add<false>},
                                              {"sum_rows_32x32", small_row_sums},
                                          });

const Registration scaling_suite("scaling", {
                                                {"add_2^24", scaled_add<24>},
                                                {"add_2^28", scaled_add<28>},
                                                {"add_2^31", scaled_add<31>},
                                                {"sum_columns_2^24", scaled_column_sums<24>},
                                                {"sum_columns_2^28", scaled_column_sums<28>},
                                                {"sum_columns_2^31", scaled_column_sums<31>},
                                                {"softmax_5x1_fused", middle_softmax<5, 1, true>},
                                                {"softmax_5x1_in_steps", middle_softmax<5, 1, false>},
                                                {"softmax_400000x1_fused", middle_softmax<400000, 1, true>},
                                                {"softmax_400000x1_in_steps", middle_softmax<400000, 1, false>},
                                                {"softmax_3000x333_fused", middle_softmax<3000, 333, true>},
                                                {"softmax_3000x333_in_steps", middle_softmax<3000, 333, false>},
                                                {"softmax_15000x333_fused", middle_softmax<15000, 333, true>},
                                                {"softmax_15000x333_in_steps", middle_softmax<15000, 333, false>},
                                                {"softmax_30000x333_fused", middle_softmax<30000, 333, true>},
                                                {"softmax_30000x333_in_steps", middle_softmax<30000, 333, false>},
                                            });

}  // namespace
}  // namespace bench
