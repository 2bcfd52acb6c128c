#pragma once

// Fine-tuning with AdamW. A step's batch depends only on its number, so a resumed run has the same bits as a whole one.

#include <chrono>
#include <cinttypes>
#include <cstdint>
#include <cstdio>
#include <filesystem>
#include <functional>
#include <stdexcept>
#include <string>
#include <vector>

#include <tensorkit/optim.hpp>

#include "model.hpp"

namespace gpt2 {

struct Training {
  int64_t steps, batch, length, save_every;
  /// Empty for none.
  std::string checkpoint;
  /// Each of several processes takes its share of the batch.
  int64_t rank = 0, ranks = 1;
};

template <class T, class Backend>
class Trainer {
 public:
  using Tensors = std::vector<tk::Tensor<T, Backend>>;

  /// Replaces each tensor with its mean over the processes, if there are several.
  std::function<void(const Tensors&)> average = [](const Tensors& /*tensors*/) {};

  Trainer(const Model<T, Backend>& model, double rate)
      : model_(model), optimizer_(model.parameters, {.lr = rate, .weight_decay = 0.1}) {}

  /// Returns the loss before the step, and does not wait for it.
  tk::Tensor<T, Backend> step(const tk::Tensor<int64_t, Backend>& batch) {
    const auto [loss, gradients] =
        tk::value_and_grad([&](const auto& p) { return model_.loss(p, batch); }, model_.parameters);
    average(gradients);
    average({loss});
    tk::clip_grad_norm(gradients, 1.0);
    optimizer_.step(gradients);
    return loss;
  }

  /// Trains up to step `plan.steps`, and returns the last loss. If there is a checkpoint, the model must be from that.
  double train(const tk::Tensor<int64_t, Backend>& tokens, const Training& plan) {
    model_.config.require_room_for(plan.length);
    if (plan.batch % plan.ranks != 0) throw std::runtime_error("the batch does not divide evenly among the processes");
    const auto windows = tokens.unfold(0, plan.length + 1, plan.length);
    const int64_t share = plan.batch / plan.ranks;
    if (std::filesystem::exists(plan.checkpoint))
      optimizer_.load_state_dict(tk::SafetensorsFile(plan.checkpoint), "optimizer.");
    double loss = 0;
    for (auto done = static_cast<int64_t>(optimizer_.state_dict().at("step").item()); done < plan.steps;) {
      const auto start = std::chrono::steady_clock::now();
      const auto rows = (tk::iota(share, tokens.backend()) + done++ * plan.batch + plan.rank * share) % windows.size(0);
      loss = static_cast<double>(step(tk::index_select(windows, 0, rows)).item());
      if (plan.rank != 0) continue;
      const std::chrono::duration<double> seconds = std::chrono::steady_clock::now() - start;
      std::printf("step %" PRId64 "/%" PRId64 "  loss %.6f  %.0f tokens/s\n", done, plan.steps, loss,
                  static_cast<double>(plan.batch * plan.length) / seconds.count());
      std::fflush(stdout);
      if (!plan.checkpoint.empty() && (done % plan.save_every == 0 || done == plan.steps)) save(plan.checkpoint);
    }
    return loss;
  }

 private:
  void save(const std::string& path) const {
    std::vector<tk::NamedTensor> tensors = model_.named();
    for (const auto& item : optimizer_.state_dict("optimizer.")) tensors.emplace_back(item);
    tk::save_safetensors(path, tensors);
  }

  const Model<T, Backend>& model_;
  tk::optim::AdamW<T, Backend> optimizer_;
};

}  // namespace gpt2
