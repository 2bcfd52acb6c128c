#pragma once

// Jobs that users bring, written as they would write them. Each takes its inputs and then its outputs. jobs.py has the
// same jobs in PyTorch, and gives them their shapes and types. They are generic, so a unit compiles only those it
// calls.

#include <cstddef>
#include <cstdint>
#include <limits>
#include <optional>
#include <tuple>

#include "harness.hpp"

namespace formulas {

inline constexpr float infinity = std::numeric_limits<float>::infinity();

void rms_norm_backward(const auto& g, const auto& x, const auto& w, const auto& dx, const auto& dw) {
  const auto f = [](const auto& v, const auto& weight) { return tk::rms_norm(v, weight.shape(), weight, 1e-6); };
  tk::assign(tk::tie(dx, dw), tk::vjp(f, g, x, w));
}

void layer_norm_backward(const auto& g, const auto& x, const auto& w, const auto& b, const auto& dx, const auto& dw,
                         const auto& db) {
  const auto f = [](const auto& v, const auto& weight, const auto& bias) {
    return tk::layer_norm(v, weight.shape(), weight, bias);
  };
  tk::assign(tk::tie(dx, dw, db), tk::vjp(f, g, x, w, b));
}

void add_rms_norm(const auto& x, const auto& residual, const auto& w, const auto& total, const auto& y) {
  tk::assign(tk::tie(total, y), x + residual, tk::rms_norm(x + residual, w.shape(), w, 1e-6));
}

void swiglu_backward(const auto& g, const auto& x, const auto& dx) {
  const std::int64_t half = g.size(1);
  const auto f = [&](const auto& v) { return tk::silu(v.narrow(1, 0, half)) * v.narrow(1, half, half); };
  dx.assign(tk::vjp(f, g, x));
}

void rotary(const auto& x, const auto& cos, const auto& sin, const auto& y) {
  const std::int64_t half = x.size(3) / 2;
  y.assign(x * cos + tk::cat(std::tuple{-x.narrow(3, half, half), x.narrow(3, 0, half)}, 3) * sin);
}

void causal_softmax(const auto& x, const auto& y) {
  const auto i = tk::iota(x.size(-1), x.backend());
  y.assign(tk::softmax(tk::masked_fill(x * 0.125, i > i.unsqueeze(1), -infinity), -1));
}

void embedding(const auto& table, const auto& ids, const auto& y) { y.assign(tk::index_select(table, 0, ids)); }

void embedding_backward(const auto& g, const auto& table, const auto& ids, const auto& gradient) {
  gradient.assign(tk::vjp([&](const auto& t) { return tk::index_select(t, 0, ids); }, g, table));
}

void distillation(const auto& x, const auto& t, const auto& dx, const auto& loss) {
  const auto f = [&](const auto& v) {
    const auto teacher = tk::log_softmax(t / 2, 1);
    return tk::sum(tk::exp(teacher) * (teacher - tk::log_softmax(v / 2, 1)));
  };
  tk::assign(tk::tie(loss, dx), f(x), tk::grad(f, x));
}

void cross_entropy(const auto& x, const auto& classes, const auto& dx, const auto& loss) {
  const auto f = [&](const auto& v) { return tk::cross_entropy(v, classes, {.reduction = tk::Reduction::sum}); };
  tk::assign(tk::tie(loss, dx), f(x), tk::grad(f, x));
}

void batch_norm_relu(const auto& x, const auto& w, const auto& b, const auto& y) {
  y.assign(tk::relu(tk::batch_norm(x, std::nullopt, std::nullopt, w, b, true)));
}

void group_norm_silu(const auto& x, const auto& w, const auto& b, const auto& y) {
  y.assign(tk::silu(tk::group_norm(x, 32, w, b)));
}

void quantize_blocks(const auto& x, const auto& quantized, const auto& scales) {
  const auto scale = tk::amax(tk::abs(x), 1, tk::keepdim) / 127;
  tk::assign(tk::tie(quantized, scales), tk::cast<std::int8_t>(tk::round(x / scale)), scale);
}

void dropout_add(const auto& x, const auto& residual, const auto& y) {
  y.assign(tk::dropout(x, 0.1, {.seed = 5}) + residual);
}

void max_pool(const auto& x, const auto& y) {
  const auto padded = tk::pad(x, {1, 1, 1, 1}, tk::PadMode::constant, -infinity);
  y.assign(tk::amax(padded.unfold(2, 3, 2).unfold(3, 3, 2), {4, 5}));
}

void periodic_stencil(const auto& x, const auto& y) {
  y.assign(tk::roll(x, 1, 0) + tk::roll(x, -1, 0) + tk::roll(x, 1, 1) + tk::roll(x, -1, 1) + tk::roll(x, 1, 2) +
           tk::roll(x, -1, 2) - 6 * x);
}

void black_scholes(const auto& s, const auto& k, const auto& t, const auto& call, const auto& put) {
  const auto cdf = [](const auto& v) { return 0.5 * (1 + tk::erf(v * 0.70710678)); };
  const auto spread = 0.3 * tk::sqrt(t);
  const auto d1 = (tk::log(s / k) + 0.065 * t) / spread;
  const auto strike = k * tk::exp(-0.02 * t);
  const auto price = s * cdf(d1) - strike * cdf(d1 - spread);
  tk::assign(tk::tie(call, put), price, price - s + strike);
}

void n_body(const auto& p, const auto& force) {
  const auto d = p.unsqueeze(0) - p.unsqueeze(1);
  const auto inverse = tk::rsqrt(tk::sum(d * d, 2, tk::keepdim) + 0.01);
  force.assign(tk::sum(d * (inverse * inverse * inverse), 1));
}

void concatenate(const auto& a, const auto& b, const auto& c, const auto& y) { y.assign(tk::cat({a, b, c}, 1)); }

/// Clipping by the global norm, and then Adam, over lists of tensors.
void optimizer_step(const auto& g, const auto& p, const auto& m, const auto& v, const auto& total) {
  total.assign(0);
  for (const auto& gradient : g) total += tk::sum(gradient * gradient);
  for (std::size_t i = 0; i < p.size(); ++i) {
    const auto clipped = g[i] * tk::clamp_max(tk::rsqrt(total), 1);
    const auto first = 0.9 * m[i] + 0.1 * clipped;
    const auto second = 0.999 * v[i] + 0.001 * clipped * clipped;
    tk::assign(tk::tie(p[i], m[i], v[i]), p[i] - 1e-3 * first / (tk::sqrt(second) + 1e-8), first, second);
  }
}

void optimizer_foreach(const auto& gs, const auto& ps, const auto& ms, const auto& vs, const auto& total) {
  total.assign(tk::sum(tk::foreach_reduce([](const auto& g) { return tk::sum(g * g); }, gs)));
  const auto step = [&](const auto& p, const auto& g, const auto& m, const auto& v) {
    const auto clipped = g * tk::clamp_max(tk::rsqrt(total), 1);
    const auto first = 0.9 * m + 0.1 * clipped;
    const auto second = 0.999 * v + 0.001 * clipped * clipped;
    return std::tuple{p - 1e-3 * first / (tk::sqrt(second) + 1e-8), first, second};
  };
  tk::foreach_assign(tk::tie(ps, ms, vs), step, ps, gs, ms, vs);
}

/// The gradient of a recurrence with a step for each row of `x`, which is one long graph.
void recurrence(const auto& x, const auto& w, const auto& dw) {
  const auto f = [&](const auto& weight) {
    const auto step = [&](const auto& h, std::int64_t t) { return tk::tanh(h * weight + x[t]).reshape(x[t].shape()); };
    auto h = step(step(step(x[0], 1), 2), 3);
    for (std::int64_t t = 4; t < x.size(0); ++t) h = step(h, t);
    return tk::sum(h);
  };
  dw.assign(tk::grad(f, w));
}

void softmax(const auto& x, const auto& y) { y.assign(tk::softmax(x, 1)); }

void argmax(const auto& x, const auto& index) { index.assign(tk::argmax(x, 1)); }

void bias_gelu(const auto& x, const auto& b, const auto& y) { y.assign(tk::gelu(x + b)); }

void dot(const auto& a, const auto& b, const auto& y) { y.assign(tk::dot(a, b)); }

void column_mean(const auto& x, const auto& y) { y.assign(tk::mean(x, 0)); }

/// The row grows by one at each call, as the scores of a decoder do, so no plan can be remembered.
void growing_softmax(const auto& x, const auto& y) {
  static std::int64_t step = 0;
  const std::int64_t length = 24 + step++ % 2000;
  y.narrow(1, 0, length).assign(tk::softmax(x.narrow(1, 0, length), 1));
}

}  // namespace formulas
