// Losses, alone and with their gradients.

#include <cmath>

#include "margin_reference.hpp"
#include "workload.hpp"

namespace bench {
namespace {

void margin_f32(Run& run) {
  const auto x = run.randn<float>({n}), y = run.signs({n});
  auto loss = run.output<float>({});
  run.time([&] { loss.assign(tk::margin_loss(x, y)); });

  check_margin_loss(run.read(loss), run.read(x).whole(), run.read(y).whole(), n);
}

/// margin_grad_f32 with the hand-written gradient.
void margin_backward_f32(Run& run) {
  const auto x = run.randn<float>({n}), y = run.signs({n});
  auto loss = run.output<float>({}), dx = run.output<float>({n});
  run.time([&] { tk::assign(tk::tie(loss, dx), tk::margin_loss(x, y), tk::margin_loss_backward(1, x, y)); });

  const auto hx = run.read(x).whole(), hy = run.read(y).whole();
  check_margin_loss(run.read(loss), hx, hy, n);
  check_margin_gradient(run.read(dx), hx, hy, n);
}

void margin_grad_f32(Run& run) {
  const auto x = run.randn<float>({n}), y = run.signs({n});
  auto loss = run.output<float>({}), dx = run.output<float>({n});
  const auto f = [&](const auto& v) { return tk::margin_loss(v, y); };
  run.time([&] { tk::assign(tk::tie(loss, dx), f(x), tk::grad(f, x)); });

  const auto hx = run.read(x).whole(), hy = run.read(y).whole();
  check_margin_loss(run.read(loss), hx, hy, n);
  check_margin_gradient(run.read(dx), hx, hy, n);
}

void bce_logits_grad_f32(Run& run) {
  const auto x = run.randn<float>({n});
  auto y = run.randn<float>({n});
  y.assign(tk::sigmoid(y));
  auto loss = run.output<float>({}), dx = run.output<float>({n});
  const auto f = [&](const auto& v) { return tk::binary_cross_entropy_with_logits(v, y); };
  run.time([&] { tk::assign(tk::tie(loss, dx), f(x), tk::grad(f, x)); });

  const auto hx = run.read(x).whole(), hy = run.read(y).whole(), result = run.read(dx);
  const double sum = parallel_sum(n, [&](int64_t i) { return std::log1p(std::exp(hx[i])) - hx[i] * hy[i]; });
  run.read(loss).expect(0, sum / n, 4);
  for (const int64_t i : sample(n)) result.expect(i, (1 / (1 + std::exp(-hx[i])) - hy[i]) / n, 1.0 / n);
}

void cross_entropy_grad_bf16(Run& run) {
  constexpr int64_t rows = 8192 / cut, classes = 50257;
  const auto x = run.randn<tk::bfloat16>({rows, classes});
  const auto target = run.randint<int64_t>(0, classes, {rows});
  auto loss = run.output<tk::bfloat16>({}), dx = run.output<tk::bfloat16>({rows, classes});
  const auto f = [&](const auto& v) { return tk::cross_entropy(v, target); };
  run.time([&] { tk::assign(tk::tie(loss, dx), f(x), tk::grad(f, x)); });

  const auto hx = run.read(x).whole(), result = run.read(dx);
  const auto htarget = run.read(target).whole();
  const auto position_of_target = [&](int64_t row) { return row * classes + static_cast<int64_t>(htarget[row]); };
  const auto sum_of_exp = [&](int64_t row) {
    double sum = 0;
    for (int64_t i = row * classes; i < (row + 1) * classes; ++i) sum += std::exp(hx[i]);
    return sum;
  };
  const auto row_loss = [&](int64_t row) { return std::log(sum_of_exp(row)) - hx[position_of_target(row)]; };
  run.read(loss).expect(0, parallel_sum(rows, row_loss) / rows);
  for (const int64_t row : sample(rows, 16)) {
    const double total = sum_of_exp(row);
    for (int64_t i = row * classes; i < (row + 1) * classes; ++i) {
      result.expect(i, (std::exp(hx[i]) / total - (i == position_of_target(row) ? 1 : 0)) / rows);
    }
  }
}

const Registration criterions_workloads{
    {"margin_f32", margin_f32},
    {"margin_backward_f32", margin_backward_f32},
    {"margin_grad_f32", margin_grad_f32},
    {"bce_logits_grad_f32", bce_logits_grad_f32},
    {"cross_entropy_grad_bf16", cross_entropy_grad_bf16},
};

}  // namespace
}  // namespace bench
