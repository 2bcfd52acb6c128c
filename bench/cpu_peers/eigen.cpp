// The rows of cpu_peers.py in Eigen's Tensor module. Large ones run on its thread pool.

#define EIGEN_USE_THREADS
#include <cstdint>
#include <numbers>

#include <omp.h>
#include <unsupported/Eigen/CXX11/Tensor>

#include "timing.hpp"

namespace {

using namespace peers;
using Eigen::Index;
using Pair = Eigen::array<Index, 2>;

template <class T = float, class... Extents>
auto noise(Extents... extents) {
  Eigen::Tensor<T, sizeof...(Extents), Eigen::RowMajor> tensor(Index{extents}...);
  fill(tensor.data(), tensor.size());
  return tensor;
}

template <class T>
void time_maths(const char* suffix) {
  using Array = Eigen::Array<T, Eigen::Dynamic, 1>;
  Array x(in_cache), positive(in_cache), out(in_cache);
  fill(x.data(), in_cache);
  fill(positive.data(), in_cache, 0.01F);
  time_small("exp", suffix, in_cache, [&] { out = x.exp(); });
  time_small("log", suffix, in_cache, [&] { out = positive.log(); });
  time_small("sin", suffix, in_cache, [&] { out = x.sin(); });
  time_small("tanh", suffix, in_cache, [&] { out = x.tanh(); });
  time_small("erf", suffix, in_cache, [&] { out = x.erf(); });
  time_small("sigmoid", suffix, in_cache, [&] { out = x.logistic(); });
  time_small("gelu", suffix, in_cache, [&] { out = T(0.5) * x * (1 + (x * T(std::numbers::sqrt2 / 2)).erf()); });
}

void time_pointwise(const Eigen::ThreadPoolDevice& pool) {
  const auto a = noise(n), b = noise(n), c = noise(n);
  auto out = noise(n);
  time_large("cadd_f32", [&] { out.device(pool) = a + b * 2.5F; });
  time_large("chain_f32", [&] {
    out.device(pool) = ((a + (b - a) * 0.3F) * c.sigmoid() + a.tanh() * b).cwiseMax(-2.0F).cwiseMin(2.0F);
  });
  auto total = noise();
  time_large("sum_all_f32", [&] { total.device(pool) = a.sum(); });
  time_large("margin_f32", [&] { total.device(pool) = (1.0F - a * b).cwiseMax(0.0F).mean(); });

  const auto i = noise<std::int8_t>(2 * n), j = noise<std::int8_t>(2 * n);
  auto bytes = noise<std::int8_t>(2 * n);
  time_large("add_i8", [&] { bytes.device(pool) = i + j; });
  const auto x = noise<double>(n / 2);
  auto wide = noise<double>(n / 2);
  time_large("exp_f64", [&] { wide.device(pool) = x.exp(); });
}

void time_layouts(const Eigen::ThreadPoolDevice& pool) {
  const auto a = noise(1024, 16384), b = noise(16384, 1024);
  auto out = noise(1024, 16384), inner = noise(1022, 16382);
  time_large("add_transposed_f32", [&] { out.device(pool) = a + b.shuffle(Pair{1, 0}); });
  const auto window = [&](Index top, Index left) { return a.slice(Pair{top, left}, Pair{1022, 16382}); };
  time_large("stencil_f32",
             [&] { inner.device(pool) = (window(0, 1) + window(2, 1) + window(1, 0) + window(1, 2)) * 0.25F; });
}

template <Index Dim>
void time_sum(const char* row, const Eigen::ThreadPoolDevice& pool, Index rows, Index columns) {
  const auto x = noise(rows, columns);
  auto out = noise(Dim == 0 ? columns : rows);
  time_large(row, [&] { out.device(pool) = x.sum(Eigen::IndexList<Eigen::type2index<Dim>>()); });
}

void time_rows(const Eigen::ThreadPoolDevice& pool) {
  const Eigen::IndexList<Eigen::type2index<1>> along_rows;
  const auto spread = [](const auto& column, Index rows, Index columns) {
    Eigen::IndexList<Index, Eigen::type2index<1>> shape;
    Eigen::IndexList<Eigen::type2index<1>, Index> times;
    shape.set(0, rows);
    times.set(1, columns);
    return column.reshape(shape).broadcast(times);
  };
  const auto x = noise(128, 131072);
  auto out = noise(128, 131072);
  auto top = noise(128), total = noise(128);
  time_large("softmax_131072_f32", [&] {
    top.device(pool) = x.maximum(along_rows);
    out.device(pool) = (x - spread(top, 128, 131072)).exp();
    total.device(pool) = out.sum(along_rows);
    out.device(pool) = out / spread(total, 128, 131072);
  });
  const auto y = noise(16384, 1000);
  auto scaled = noise(16384, 1000);
  auto low = noise(16384), range = noise(16384);
  time_large("row_minmax_scale_f32", [&] {
    low.device(pool) = y.minimum(along_rows);
    range.device(pool) = y.maximum(along_rows) - low;
    scaled.device(pool) = (y - spread(low, 16384, 1000)) / spread(range, 16384, 1000);
  });
}

}  // namespace

int main(int argc, char** argv) {
  const std::string_view section = section_of(argc, argv);
  if (section == "maths") {
    time_maths<float>("_f32");
    time_maths<double>("_f64");
  } else if (section == "preallocated") {
    Eigen::ThreadPool threads(omp_get_max_threads());
    const Eigen::ThreadPoolDevice pool(&threads, omp_get_max_threads());
    time_pointwise(pool);
    time_layouts(pool);
    time_sum<0>("sum_columns_f32", pool, 4096, 4096);
    time_sum<1>("sum_rows_of_3_f32", pool, n / 4, 3);
    time_sum<0>("sum_3_columns_f32", pool, n / 4, 3);
    time_rows(pool);
  }
}
