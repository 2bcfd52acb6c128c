// The SVM of ../classify.cpp, with its rows shared out among the ranks of an MPI job. All hold the same weights.
//
//   mpirun -n 3 parallel_classify [FEATURES.npy LABELS.npy]

#include <cinttypes>
#include <cstdint>
#include <cstdio>
#include <cstdlib>

#include <tensorkit/mpi.hpp>

#include "../dataset.hpp"
#include "../support.hpp"

namespace {

using std::int64_t;

constexpr int steps = 300;
constexpr double rate = 0.5;

template <class Backend>
void classify(const Backend& backend, const examples::Dataset& data) {
  const tk::MpiShards shards(MPI_COMM_WORLD, 0);
  const int64_t rows = data.features.size(0), train_rows = rows * 4 / 5;
  const int64_t classes = tk::max(data.labels).item() + 1;
  const auto own = [&](const auto& all, int64_t first, int64_t last) {
    const auto start = [&](int rank) { return first + (last - first) * rank / shards.size(); };
    return all.slice(0, start(shards.rank()), start(shards.rank() + 1)).to(backend);
  };

  const auto raw = own(data.features, 0, train_rows);
  const auto centre = tk::mean(shards, raw, 0), spread = tk::stddev(shards, raw, 0);
  const auto standardized = [&](const auto& samples) {
    return tk::eval(tk::hardtanh((samples - centre) / (spread + 1e-3), -3, 3));
  };
  const auto x = standardized(raw);
  const tk::Tensor targets = 2 * tk::cast<float>(tk::one_hot(own(data.labels, 0, train_rows), classes)) - 1;

  auto weights = tk::zeros<float>({classes, x.size(1)}, backend);
  auto biases = tk::zeros<float>({classes}, backend);
  const auto scores_of = [&](const auto& samples) {
    return tk::eval(tk::sum(samples.unsqueeze(1) * weights, 2) + biases);
  };
  const tk::MarginOptions for_each{.reduction = tk::Reduction::none};
  for (int step = 1; step <= steps; ++step) {
    const tk::Tensor grad =
        tk::margin_loss_backward(1.0 / static_cast<double>(classes), scores_of(x), targets, for_each);
    weights -= rate * tk::mean(shards, grad.unsqueeze(2) * x.unsqueeze(1), 0);
    biases -= rate * tk::mean(shards, grad, 0);
  }

  const float loss = tk::mean(shards, tk::margin_loss(scores_of(x), targets, for_each)).item();
  const auto guesses = tk::argmax(scores_of(standardized(own(data.features, train_rows, rows))), 1);
  const int64_t correct = tk::sum(shards, guesses == own(data.labels, train_rows, rows)).item();
  if (shards.rank() == 0) std::printf("loss=%.5f correct=%" PRId64 "/%" PRId64 "\n", loss, correct, rows - train_rows);
}

}  // namespace

int main(int argc, char** argv) {
  int provided = 0;
  MPI_Init_thread(&argc, &argv, MPI_THREAD_FUNNELED, &provided);
  const auto body = [](const auto& backend, const examples::Arguments& files) {
    classify(backend, examples::dataset_from(files));
  };
  const int status = examples::run(argc, argv, "parallel_classify [FEATURES.npy LABELS.npy]", body);
  // A file may be missing on one rank alone, and the others would wait for it.
  if (status != EXIT_SUCCESS) MPI_Abort(MPI_COMM_WORLD, status);
  MPI_Finalize();
  return status;
}
