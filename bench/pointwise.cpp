// Pointwise formulas over contiguous operands.

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <numbers>

#include "workload.hpp"

namespace bench {
namespace {

double sigmoid(double x) { return 1 / (1 + std::exp(-x)); }

void cadd_f32(Run& run) {
  const auto a = run.randn<float>({n}), b = run.randn<float>({n});
  auto out = run.output<float>({n});
  run.time([&] { out.assign(tk::add(a, b, 2.5)); });

  const auto ha = run.read(a), hb = run.read(b), result = run.read(out);
  for (const int64_t i : sample(n)) result.expect(i, ha[i] + 2.5 * hb[i], 1);
}

void add_i8(Run& run) {
  const auto a = run.randint<std::int8_t>(-50, 50, {2 * n}), b = run.randint<std::int8_t>(-50, 50, {2 * n});
  auto out = run.output<std::int8_t>({2 * n});
  run.time([&] { out.assign(a + b); });

  const auto ha = run.read(a), hb = run.read(b), result = run.read(out);
  for (const int64_t i : sample(2 * n)) result.expect(i, ha[i] + hb[i]);
}

void sigmoid_f16(Run& run) {
  const auto x = run.randn<tk::half>({n});
  auto out = run.output<tk::half>({n});
  run.time([&] { out.assign(tk::sigmoid(x)); });

  const auto hx = run.read(x), result = run.read(out);
  for (const int64_t i : sample(n)) result.expect(i, sigmoid(hx[i]));
}

void exp_f64(Run& run) {
  const auto x = run.randn<double>({n / 2});
  auto out = run.output<double>({n / 2});
  run.time([&] { out.assign(tk::exp(x)); });

  const auto hx = run.read(x), result = run.read(out);
  for (const int64_t i : sample(n / 2)) result.expect(i, std::exp(hx[i]), std::exp(hx[i]));
}

void hardtanh_backward_bf16(Run& run) {
  const auto grad = run.randn<tk::bfloat16>({n}), x = run.randn<tk::bfloat16>({n});
  auto out = run.output<tk::bfloat16>({n});
  run.time([&] { out.assign(tk::hardtanh_backward(grad, x, -1, 1)); });

  const auto hgrad = run.read(grad), hx = run.read(x), result = run.read(out);
  for (const int64_t i : sample(n)) result.expect(i, std::abs(hx[i]) < 1 ? hgrad[i] : 0);
}

void chain_f32(Run& run) {
  const auto a = run.randn<float>({n}), b = run.randn<float>({n}), c = run.randn<float>({n});
  auto out = run.output<float>({n});
  run.time([&] { out.assign(tk::clamp(tk::lerp(a, b, 0.3) * tk::sigmoid(c) + tk::tanh(a) * b, -2, 2)); });

  const auto ha = run.read(a), hb = run.read(b), hc = run.read(c), result = run.read(out);
  for (const int64_t i : sample(n)) {
    const double value = (ha[i] + 0.3 * (hb[i] - ha[i])) * sigmoid(hc[i]) + std::tanh(ha[i]) * hb[i];
    result.expect(i, std::clamp(value, -2.0, 2.0), 1);
  }
}

void bias_gelu_bf16(Run& run) {
  constexpr int64_t rows = 65536 / cut, columns = 4096;
  const auto x = run.randn<tk::bfloat16>({rows, columns}), bias = run.randn<tk::bfloat16>({columns});
  auto out = run.output<tk::bfloat16>({rows, columns});
  run.time([&] { out.assign(tk::gelu(x + bias, tk::Approximate::tanh)); });

  const auto hx = run.read(x), hbias = run.read(bias), result = run.read(out);
  for (const int64_t i : sample(rows * columns)) {
    const double z = hx[i] + hbias[i % columns];
    result.expect(i, z / 2 * (1 + std::tanh(std::sqrt(2 / std::numbers::pi) * (z + 0.044715 * z * z * z))), 1);
  }
}

void adam_f32(Run& run) {
  constexpr int64_t count = n / 2;
  const auto p = run.randn<float>({count}), g = run.randn<float>({count}), m = run.randn<float>({count});
  auto v = run.randn<float>({count});
  v.assign(tk::abs(v));
  auto new_p = run.output<float>({count}), new_m = run.output<float>({count}), new_v = run.output<float>({count});
  run.time([&] {
    const auto first = 0.9 * m + 0.1 * g;
    const auto second = 0.999 * v + 0.001 * g * g;
    tk::assign(tk::tie(new_p, new_m, new_v), p - 1e-3 * first / (tk::sqrt(second) + 1e-8), first, second);
  });

  const auto hp = run.read(p), hg = run.read(g), hm = run.read(m), hv = run.read(v);
  const auto result_p = run.read(new_p), result_m = run.read(new_m), result_v = run.read(new_v);
  for (const int64_t i : sample(count)) {
    const double first = 0.9 * hm[i] + 0.1 * hg[i];
    const double second = 0.999 * hv[i] + 0.001 * hg[i] * hg[i];
    result_p.expect(i, hp[i] - 1e-3 * first / (std::sqrt(second) + 1e-8), 1);
    result_m.expect(i, first, 1);
    result_v.expect(i, second, second);
  }
}

const Registration pointwise_workloads{
    {"cadd_f32", cadd_f32},
    {"add_i8", add_i8},
    {"sigmoid_f16", sigmoid_f16},
    {"exp_f64", exp_f64},
    {"hardtanh_backward_bf16", hardtanh_backward_bf16},
    {"chain_f32", chain_f32},
    {"bias_gelu_bf16", bias_gelu_bf16},
    {"adam_f32", adam_f32},
};

}  // namespace
}  // namespace bench
