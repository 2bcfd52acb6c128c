// The heat equation on a square plate whose edges are held at 0, by explicit finite differences. A five-point stencil
// is five views of one tensor, and a time step is one kernel.
//
//   heat [--device cpu|cuda]

#include <cmath>
#include <cstdio>
#include <numbers>
#include <stdexcept>
#include <utility>

#include <tensorkit/tensorkit.hpp>

#include "support.hpp"

namespace {

using std::numbers::pi;

constexpr int size = 256, steps = 2000;
constexpr double spacing = 1.0 / (size - 1);
constexpr double ratio = 0.2;  // the time step over the spacing squared; stable up to 0.25

/// The plate without its edges, moved by at most one cell.
auto interior(const auto& plate, int down = 0, int right = 0) {
  return plate.narrow(0, 1 + down, size - 2).narrow(1, 1 + right, size - 2);
}

auto advanced(const auto& u) {
  const auto neighbours = interior(u, -1, 0) + interior(u, 1, 0) + interior(u, 0, -1) + interior(u, 0, 1);
  return interior(u) + ratio * (neighbours - 4 * interior(u));
}

template <class Backend>
void heat(const Backend& backend) {
  // A product of sines keeps its shape and decays at a known rate.
  const auto x = tk::linspace<double>(0, 1, size, backend);
  const auto start = tk::sin(pi * x).unsqueeze(1) * tk::sin(2 * pi * x);
  const double decay = std::exp(-5 * pi * pi * steps * ratio * spacing * spacing);

  tk::Tensor u = start;
  auto next = tk::zeros_like(u);
  std::printf("One time step on %s:\n%s\n\n", examples::name_of(backend).c_str(),
              to_string(tk::explain(advanced(u))).c_str());
  for (int step = 0; step < steps; ++step) {
    interior(next).assign(advanced(u));
    std::swap(u, next);  // handles, not elements
  }

  const double error = tk::max(tk::abs(u - decay * start)).item();
  std::printf("After %d steps the peak has fallen to %.4f, within %.1e of the exact solution\n", steps,
              tk::max(u).item(), error);
  if (!(error < 2e-5)) throw std::runtime_error("that is too far from the exact solution");
}

}  // namespace

int main(int argc, char** argv) {
  return examples::run(argc, argv, "heat", [](const auto& backend, const examples::Arguments& arguments) {
    if (!arguments.empty()) throw examples::UsageError("there are no arguments");
    heat(backend);
  });
}
