#pragma once

// GPT-2. The model is a list of tensors, and its layers are plain functions of Vars.

#include <cstddef>
#include <cstdint>
#include <span>
#include <stdexcept>
#include <string>
#include <vector>

#include <tensorkit/attention.hpp>
#include <tensorkit/safetensors.hpp>

namespace gpt2 {

namespace tk = tensorkit;
using std::int64_t;

struct Config {
  int64_t vocabulary, context, width, layers, heads;

  void require_room_for(int64_t tokens) const {
    if (tokens <= context) return;
    throw std::runtime_error(std::to_string(tokens) + " tokens do not fit the model's context of " +
                             std::to_string(context));
  }
};

/// A parameter under its published name.
struct Entry {
  std::string name;
  tk::Shape shape;
  /// The published files hold the weights of linear layers as [inputs, outputs].
  bool is_transposed = false;
};

/// The two embeddings, the last norm, and then twelve parameters for each layer.
inline std::vector<Entry> entries_of(const Config& config) {
  const int64_t width = config.width;
  std::vector<Entry> entries{{"wte.weight", {config.vocabulary, width}}, {"wpe.weight", {config.context, width}}};
  const auto add = [&](const std::string& name, const tk::Shape& shape) {
    entries.push_back({name + ".weight", shape, shape.size() == 2});
    entries.push_back({name + ".bias", {shape[0]}});
  };
  add("ln_f", {width});
  for (int64_t l = 0; l < config.layers; ++l) {
    const std::string layer = "h." + std::to_string(l);
    add(layer + ".ln_1", {width});
    add(layer + ".attn.c_attn", {3 * width, width});
    add(layer + ".attn.c_proj", {width, width});
    add(layer + ".ln_2", {width});
    add(layer + ".mlp.c_fc", {4 * width, width});
    add(layer + ".mlp.c_proj", {width, 4 * width});
  }
  return entries;
}

template <class T, class Backend>
struct Model {
  using Tensor = tk::Tensor<T, Backend>;
  using Var = tk::Var<T, Backend>;
  using Tokens = tk::Var<int64_t, Backend>;

  Config config;
  std::vector<Tensor> parameters;

  static Model random(const Config& config, const Backend& backend) {
    Model model{config, {}};
    for (const Entry& entry : entries_of(config)) {
      const double spread = entry.shape.size() == 2 ? 0.02 : 0;
      const double centre = entry.shape.size() == 1 && entry.name.ends_with("weight") ? 1 : 0;
      model.parameters.emplace_back(spread * tk::randn<float>(entry.shape, {}, backend) + centre);
    }
    return model;
  }

  /// Reads a published file, or one that `named` gave the tensors for.
  static Model load(const tk::SafetensorsFile& file, const std::string& path, const Backend& backend) {
    const std::string prefix = file.contains("transformer.wte.weight") ? "transformer." : "";
    const tk::Shape words = file.info(prefix + "wte.weight").shape, places = file.info(prefix + "wpe.weight").shape;
    if (words.size() != 2 || places.size() != 2) throw std::runtime_error(path + ": the embeddings are not matrices");
    // The heads of all published sizes have 64 features.
    Model model{{words[0], places[0], words[1], 0, words[1] / 64}, {}};
    if (words[1] == 0 || words[1] % 64 != 0) throw std::runtime_error(path + ": the width is not a multiple of 64");
    while (file.contains(prefix + "h." + std::to_string(model.config.layers) + ".ln_1.weight")) ++model.config.layers;
    for (const Entry& entry : entries_of(model.config)) {
      const Tensor stored = file.load<T>(prefix + entry.name, backend);
      const Tensor tensor = entry.is_transposed && stored.dim() == 2 ? stored.transpose(0, 1).contiguous() : stored;
      if (tensor.shape() != entry.shape) {
        throw std::runtime_error(path + ": " + entry.name + " has shape " + to_string(stored.shape()) +
                                 ", which does not fit a width of " + std::to_string(words[1]));
      }
      model.parameters.push_back(tensor);
    }
    return model;
  }

  std::vector<tk::NamedTensor> named() const {
    std::vector<tk::NamedTensor> tensors;
    for (const Entry& entry : entries_of(config)) {
      const Tensor& tensor = parameters[tensors.size()];
      tensors.emplace_back(entry.name, entry.is_transposed ? tensor.transpose(0, 1) : tensor);
    }
    return tensors;
  }

  static Var embed(std::span<const Var> p, const Tokens& tokens, int64_t first_place) {
    return tk::embedding(tokens, p[0]) + p[1].narrow(0, first_place, tokens.size(1));
  }

  static Var norm(const Var& x, std::span<const Var> w) { return tk::layer_norm(x, {x.size(-1)}, w[0], w[1]); }

  /// `attend` gets the queries, keys and values as [3, batch, heads, positions, features].
  template <class Attend>
  Var block(Var h, std::span<const Var> p, int64_t layer, const Attend& attend) const {
    const std::span<const Var> w = p.subspan(4 + 12 * static_cast<std::size_t>(layer));
    const Var qkv = tk::linear(norm(h, w), w[2], w[3]).view({h.size(0), h.size(1), 3, config.heads, -1});
    const Var mixed = attend(qkv.permute({2, 0, 3, 1, 4}));
    h += tk::linear(mixed.transpose(1, 2).reshape(h.shape()), w[4], w[5]);
    const Var hidden = tk::gelu(tk::linear(norm(h, w.subspan(6)), w[8], w[9]), tk::Approximate::tanh);
    return h + tk::linear(hidden, w[10], w[11]);
  }

  /// The mean loss of predicting each token of [batch, length + 1] from those before it.
  Var loss(std::span<const Var> p, const Tokens& tokens) const {
    const auto attend = [](const Var& qkv) {
      return tk::scaled_dot_product_attention(qkv[0], qkv[1], qkv[2], {.is_causal = true});
    };
    Var h = embed(p, tokens.slice(1, 0, -1), 0);
    for (int64_t layer = 0; layer < config.layers; ++layer) h = block(h, p, layer, attend);
    return tk::linear_cross_entropy(norm(h, p.subspan(2)), p[0], tokens.slice(1, 1));
  }
};

}  // namespace gpt2
