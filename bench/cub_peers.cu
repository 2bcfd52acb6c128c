// The workloads that one device-wide call of CUB's can do.

#include <cmath>
#include <cstddef>
#include <cstdint>
#include <stdexcept>
#include <vector>

#include <cub/device/device_reduce.cuh>
#include <cub/device/device_segmented_reduce.cuh>
#include <cuda_fp16.h>

#include "workload.hpp"

namespace bench {
namespace {

/// `call(scratch, bytes)` follows CUB's convention: without scratch, it only says how much it needs.
template <class Call>
void time_cub(Run& run, const Call& call) {
  std::size_t bytes = 0;
  const auto checked = [&](void* scratch) {
    if (const cudaError_t status = call(scratch, bytes); status != cudaSuccess) {
      throw std::runtime_error(cudaGetErrorString(status));
    }
  };
  checked(nullptr);
  const auto scratch = tk::empty<std::uint8_t>({bytes + 1}, Backend{});
  run.time([&] { checked(scratch.data()); });
}

tk::Tensor<int, Backend> row_starts(int rows, int columns) {
  std::vector<int> starts;
  for (int row = 0; row <= rows; ++row) starts.push_back(row * columns);
  return tk::from_vector(starts, {starts.size()}, Backend{});
}

void cub_sum_all(Run& run) {
  const auto x = run.randn<float>({n});
  auto out = run.output<float>({});
  time_cub(run, [&](void* scratch, std::size_t& bytes) {
    return cub::DeviceReduce::Sum(scratch, bytes, x.data(), out.data(), int{n});
  });
  const auto hx = run.read(x).whole();
  run.read(out).expect(0, parallel_sum(n, [&](int64_t i) { return hx[i]; }), 16 * std::sqrt(double{n}));
}

void cub_max_all(Run& run) {
  const auto x = run.randn<tk::half>({2 * n});
  auto out = run.output<tk::half>({});
  time_cub(run, [&](void* scratch, std::size_t& bytes) {
    return cub::DeviceReduce::Max(scratch, bytes, reinterpret_cast<const __half*>(x.data()),
                                  reinterpret_cast<__half*>(out.data()), int{2 * n});
  });
  const auto hx = run.read(x).whole();
  const double largest = run.read(out)[0];
  if (parallel_sum(2 * n, [&](int64_t i) { return hx[i] > largest; }) != 0 || !std::isfinite(largest)) {
    throw std::runtime_error("the maximum is wrong");
  }
}

template <int Rows, int Columns>
void cub_sum_rows(Run& run) {
  const auto x = run.randn<float>({Rows, Columns});
  auto out = run.output<float>({Rows});
  const auto starts = row_starts(Rows, Columns);
  time_cub(run, [&](void* scratch, std::size_t& bytes) {
    return cub::DeviceSegmentedReduce::Sum(scratch, bytes, x.data(), out.data(), Rows, starts.data(),
                                           starts.data() + 1);
  });
  const auto hx = run.read(x);
  double sum = 0;
  for (int64_t k = 0; k < Columns; ++k) sum += hx[k];
  run.read(out).expect(0, sum, Columns);
}

/// CUB gives each minimum beside a 32-bit index.
template <int Rows, int Columns>
void cub_min_index_rows(Run& run) {
  const auto x = run.randn<float>({Rows, Columns});
  auto out = run.output<int>({Rows, 2});
  const auto starts = row_starts(Rows, Columns);
  time_cub(run, [&](void* scratch, std::size_t& bytes) {
    return cub::DeviceSegmentedReduce::ArgMin(scratch, bytes, x.data(),
                                              reinterpret_cast<cub::KeyValuePair<int, float>*>(out.data()), Rows,
                                              starts.data(), starts.data() + 1);
  });
  const auto hx = run.read(x).whole();
  int64_t best = 0;
  for (int64_t k = 0; k < Columns; ++k) best = hx[k] < hx[best] ? k : best;
  run.read(out).expect(0, static_cast<double>(best));
}

const Registration cub_suite("cub", {
                                        {"sum_all_f32", cub_sum_all},
                                        {"max_all_f16", cub_max_all},
                                        {"sum_rows_of_3_f32", cub_sum_rows<n / 4, 3>},
                                        {"min_index_rows_f32", cub_min_index_rows<262144, 1000>},
                                        {"min_index_4_rows_f32", cub_min_index_rows<4, n / 4>},
                                    });

}  // namespace
}  // namespace bench
