// Losses, with gradients from their `_backward` functions.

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

void margin_grad_f32(Run& run) {
  const auto x = run.randn<float>({n}), y = run.signs({n});
  auto loss = run.output<float>({}), dx = run.output<float>({n});
  run.time([&] { tk::assign(tk::tie(loss, dx), tk::margin_loss(x, y), tk::margin_loss_backward(1, x, y)); });

  const auto hx = run.read(x).whole(), hy = run.read(y).whole();
  check_margin_loss(run.read(loss), hx, hy, n);
  check_margin_gradient(run.read(dx), hx, hy, n);
}

const Registration registration{
    {"margin_f32", margin_f32},
    {"margin_grad_f32", margin_grad_f32},
};

}  // namespace
}  // namespace bench
