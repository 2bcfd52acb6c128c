// The rows of cpu_peers.py in xtensor, with xsimd and OpenMP.

#define XTENSOR_USE_XSIMD
#define XTENSOR_USE_OPENMP
#define XTENSOR_OPENMP_TRESHOLD 32768

#include <cstddef>
#include <cstdint>

#include <xtensor/containers/xtensor.hpp>
#include <xtensor/core/xmath.hpp>
#include <xtensor/core/xnoalias.hpp>
#include <xtensor/misc/xmanipulation.hpp>
#include <xtensor/views/xview.hpp>

#include "timing.hpp"

namespace {

using namespace peers;
using xt::noalias;
constexpr auto at_once = xt::evaluation_strategy::immediate;  // much faster than lazy reductions

template <class T = float, class... Extents>
auto noise(Extents... extents) {
  auto tensor = xt::xtensor<T, sizeof...(Extents)>::from_shape({static_cast<std::size_t>(extents)...});
  fill(tensor.data(), static_cast<std::int64_t>(tensor.size()));
  return tensor;
}

void time_pointwise() {
  const auto a = noise(n), b = noise(n), c = noise(n);
  auto out = noise(n);
  time_large("cadd_f32", [&] { noalias(out) = a + b * 2.5F; });
  time_large("chain_f32", [&] {
    noalias(out) = xt::clip((a + (b - a) * 0.3F) / (1.0F + xt::exp(-c)) + xt::tanh(a) * b, -2.0F, 2.0F);
  });
  time_large("sum_all_f32", [&] { out(0) = xt::sum<float>(a, at_once)(); });
  time_large("margin_f32", [&] {
    noalias(out) = xt::maximum(1.0F - a * b, 0.0F);
    out(0) = xt::sum<float>(out, at_once)() / n;
  });

  const auto i = noise<std::int8_t>(2 * n), j = noise<std::int8_t>(2 * n);
  auto bytes = noise<std::int8_t>(2 * n);
  time_large("add_i8", [&] { noalias(bytes) = i + j; });
  const auto x = noise<double>(n / 2);
  auto wide = noise<double>(n / 2);
  time_large("exp_f64", [&] { noalias(wide) = xt::exp(x); });
}

void time_layouts() {
  const auto a = noise(1024, 16384), b = noise(16384, 1024);
  auto out = noise(1024, 16384), inner = noise(1022, 16382);
  time_large("add_transposed_f32", [&] { noalias(out) = a + xt::transpose(b); });
  const auto window = [&](int top, int left) {
    return xt::view(a, xt::range(top, top + 1022), xt::range(left, left + 16382));
  };
  time_large("stencil_f32",
             [&] { noalias(inner) = (window(0, 1) + window(2, 1) + window(1, 0) + window(1, 2)) * 0.25F; });
}

void time_sum(const char* row, std::size_t dim, std::int64_t rows, std::int64_t columns) {
  const auto x = noise(rows, columns);
  auto out = noise(dim == 0 ? columns : rows);
  time_large(row, [&] { noalias(out) = xt::sum<float>(x, {dim}, at_once); });
}

void time_rows() {
  const auto kept = xt::keep_dims | at_once;
  const auto x = noise(128, 131072);
  auto out = noise(128, 131072);
  time_large("softmax_131072_f32", [&] {
    noalias(out) = xt::exp(x - xt::amax(x, {1}, kept));
    noalias(out) = out / xt::sum<float>(out, {1}, kept);
  });
  const auto y = noise(16384, 1000);
  auto scaled = noise(16384, 1000);
  time_large("row_minmax_scale_f32", [&] {
    const auto low = xt::amin(y, {1}, kept);
    noalias(scaled) = (y - low) / xt::eval(xt::amax(y, {1}, kept) - low);
  });
}

}  // namespace

int main(int argc, char** argv) {
  if (section_of(argc, argv) != "preallocated") return 0;
  time_pointwise();
  time_layouts();
  time_sum("sum_columns_f32", 0, 4096, 4096);
  time_sum("sum_rows_of_3_f32", 1, n / 4, 3);
  time_sum("sum_3_columns_f32", 0, n / 4, 3);
  time_rows();
}
