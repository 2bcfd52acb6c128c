#pragma once

// Generation with a cache of keys and values.

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include <tensorkit/sort.hpp>

#include "model.hpp"

namespace gpt2 {

template <class T, class Backend>
class Decoder {
 public:
  using Tokens = tk::Tensor<int64_t, Backend>;
  using Var = tk::Var<T, Backend>;

  /// There is room for `capacity` tokens.
  Decoder(const Model<T, Backend>& model, int64_t capacity)
      : model_(model), parameters_(model.parameters.begin(), model.parameters.end()) {
    const Config& config = model.config;
    config.require_room_for(capacity);
    for (int64_t l = 0; l < config.layers; ++l)
      caches_.push_back(
          tk::zeros<T>({2, 1, config.heads, capacity, config.width / config.heads}, model.parameters[0].backend()));
  }

  /// The logits that follow `tokens`, of which the first is at `place`. Several tokens must start at 0.
  tk::Tensor<T, Backend> logits(const Tokens& tokens, int64_t place) const {
    const int64_t count = tokens.size(0);
    const std::span<const Var> p = parameters_;
    tk::Tensor h = model_.embed(p, tokens.unsqueeze(0), place);
    for (int64_t layer = 0; layer < model_.config.layers; ++layer) {
      const auto cache = caches_[static_cast<std::size_t>(layer)].narrow(3, 0, place + count);
      h = model_.block(h, p, layer, [&](const Var& lazy) {
        const tk::Tensor qkv = lazy;
        cache.narrow(3, place, count).assign(qkv.slice(0, 1));
        return tk::scaled_dot_product_attention(qkv[0], cache[0], cache[1], {.is_causal = count > 1});
      });
    }
    return tk::linear(model_.norm(h[0][-1], p.subspan(2)), p[0]);
  }

  /// `count` tokens that follow the prompt, each drawn from the `top_k` likeliest. Nothing waits for the device.
  Tokens generate(const Tokens& prompt, int64_t count, int64_t top_k, double temperature) const {
    const Tokens tokens = tk::empty<int64_t>({count}, prompt.backend());
    for (int64_t i = 0; i < count; ++i) {
      const auto [best, choices] =
          tk::topk(i == 0 ? logits(prompt, 0) : logits(tokens.narrow(0, i - 1, 1), prompt.size(0) + i - 1), top_k);
      // The greatest logit after Gumbel noise is a sample of their softmax.
      const auto noise = -tk::log(-tk::log(tk::rand<float>(best.shape(), {}, prompt.backend())));
      tokens[i].assign(tk::gather(choices, 0, tk::argmax(best / temperature + noise, 0)));
    }
    return tokens;
  }

 private:
  const Model<T, Backend>& model_;
  std::vector<Var> parameters_;
  std::vector<tk::Tensor<T, Backend>> caches_;
};

}  // namespace gpt2
