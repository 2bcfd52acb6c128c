// Lloyd's k-means. Both of its steps are written as sums over [points, clusters, features], and neither stores that.
//
//   kmeans [--device cpu|cuda]

#include <cstdint>
#include <cstdio>
#include <stdexcept>

#include <tensorkit/tensorkit.hpp>

#include "support.hpp"

namespace {

constexpr int count = 20'000, clusters = 12, features = 16, steps = 10;

template <class Backend>
void kmeans(const Backend& backend) {
  // Point i is scattered around centre i % clusters.
  const tk::Tensor centres = 4 * tk::randn<float>({clusters, features}, {.seed = 1}, backend);
  const tk::Tensor truth = tk::remainder(tk::iota(count, backend), clusters);
  const tk::Tensor points =
      tk::index_select(centres, 0, truth) + tk::randn<float>({count, features}, {.seed = 2}, backend);

  const auto centroids = points.narrow(0, 0, clusters).clone();
  const auto labels = tk::empty_like(truth);

  // These read the live tensors anew at each evaluation, so they serve every step.
  const auto nearest = tk::argmin(tk::sum(tk::square(points.unsqueeze(1) - tk::live(centroids)), 2), 1);
  const auto belongs = (tk::live(labels).unsqueeze(1) == tk::iota(clusters, backend)).unsqueeze(2);
  const auto means = tk::sum(tk::where(belongs, points.unsqueeze(1), 0), 0) / tk::clamp_min(tk::sum(belongs, 0), 1);

  std::printf("Finding the nearest centroids on %s:\n%s\n\n", examples::name_of(backend).c_str(),
              to_string(tk::explain(nearest)).c_str());
  for (int step = 0; step < steps; ++step) {
    labels.assign(nearest);
    centroids.assign(means);
  }

  const std::int64_t strays = tk::sum(labels != truth).item();
  const float error = tk::max(tk::abs(centroids - centres)).item();
  std::printf("%d of %d points are in the wrong cluster; the centroids are within %.3f of the centres\n",
              static_cast<int>(strays), count, error);
  if (strays > 0 || !(error < 0.12)) throw std::runtime_error("the clusters were not found");
}

}  // namespace

int main(int argc, char** argv) {
  return examples::run(argc, argv, "kmeans", [](const auto& backend, const examples::Arguments& arguments) {
    if (!arguments.empty()) throw examples::UsageError("there are no arguments");
    kmeans(backend);
  });
}
