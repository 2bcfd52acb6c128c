// Classifies pictures with the ResNet-18 of timm/resnet18.a1_in1k, and prints the five likeliest ImageNet classes of
// each. PICTURES.npy holds RGB values from 0 to 255, as [height, width, 3] or [count, height, width, 3].

#include <cinttypes>
#include <cstdint>
#include <cstdio>
#include <map>
#include <optional>
#include <stdexcept>
#include <string>

#include <tensorkit/convolution.hpp>
#include <tensorkit/safetensors.hpp>
#include <tensorkit/sort.hpp>

#include "../support.hpp"

namespace {

using std::int64_t;

template <class Backend>
class ResNet {
 public:
  using Tensor = tk::Tensor<float, Backend>;

  ResNet(const tk::SafetensorsFile& file, const Backend& backend) {
    for (const std::string& name : file.names()) weights_[name] = file.load<float>(name, backend);
  }

  Tensor logits(const Tensor& images) const {
    Tensor x = tk::max_pool2d(tk::relu(normed("conv1", "bn1", images, 2)), 3, 2, 1);
    for (int layer = 1; layer <= 4; ++layer) {
      const std::string name = "layer" + std::to_string(layer);
      x = block(name + ".1.", block(name + ".0.", x, layer == 1 ? 1 : 2), 1);
    }
    return tk::linear(tk::adaptive_avg_pool2d(x, 1).flatten(1), get("fc.weight"), get("fc.bias"));
  }

 private:
  const Tensor& get(const std::string& name) const {
    if (!weights_.contains(name)) throw std::runtime_error("the model is no ResNet-18: it has no " + name);
    return weights_.at(name);
  }

  /// A convolution and its batch norm, which stays lazy and so fuses with what follows.
  auto normed(const std::string& conv, const std::string& norm, const Tensor& x, int stride) const {
    const Tensor& weight = get(conv + ".weight");
    return tk::batch_norm(tk::conv2d(x, weight, std::nullopt, stride, weight.size(-1) / 2), get(norm + ".running_mean"),
                          get(norm + ".running_var"), get(norm + ".weight"), get(norm + ".bias"));
  }

  Tensor block(const std::string& name, const Tensor& x, int stride) const {
    const Tensor hidden = tk::relu(normed(name + "conv1", name + "bn1", x, stride));
    const Tensor shortcut = stride == 1 ? x : Tensor(normed(name + "downsample.0", name + "downsample.1", x, stride));
    return tk::relu(normed(name + "conv2", name + "bn2", hidden, 1) + shortcut);
  }

  std::map<std::string, Tensor> weights_;
};

/// 224 by 224 pixels, with ImageNet's mean and deviation taken out of each channel.
template <class Backend>
tk::Tensor<float, Backend> load_pictures(const std::string& path, const Backend& backend) {
  const auto pixels = tk::load_npy<float>(path, backend);
  if ((pixels.dim() != 3 && pixels.dim() != 4) || pixels.size(-1) != 3)
    throw std::runtime_error("'" + path + "' has shape " + to_string(pixels.shape()) +
                             ", but a picture is [height, width, 3]");
  const auto images = (pixels.dim() == 3 ? pixels.unsqueeze(0) : pixels).movedim(3, 1);
  const auto mean = tk::tensor<float>({0.485, 0.456, 0.406}, backend).view({3, 1, 1});
  const auto deviation = tk::tensor<float>({0.229, 0.224, 0.225}, backend).view({3, 1, 1});
  return (tk::interpolate(images, {.size = 224, .mode = tk::InterpolateMode::area}) / 255 - mean) / deviation;
}

template <class Backend>
void classify(const Backend& backend, const examples::Arguments& files) {
  if (files.size() != 2 && files.size() != 3) throw examples::UsageError("give two or three files");
  const auto logits = ResNet(tk::SafetensorsFile(files[0]), backend).logits(load_pictures(files[1], backend));
  if (files.size() == 3) tk::save_npy(files[2], logits);
  const auto [best, classes] = tk::topk(tk::softmax(logits, 1), 5);
  const auto shares = best.to(tk::Cpu{});
  const auto numbers = classes.to(tk::Cpu{});
  for (int64_t n = 0; n < shares.size(0); ++n) {
    for (int k = 0; k < 5; ++k)
      std::printf("%" PRId64 " (%.1f%%)%s", numbers(n, k), 100 * shares(n, k), k < 4 ? ", " : "\n");
  }
}

}  // namespace

int main(int argc, char** argv) {
  const auto body = [](const auto& backend, const examples::Arguments& files) { classify(backend, files); };
  return examples::run(argc, argv, "resnet18 MODEL.safetensors PICTURES.npy [LOGITS.npy]", body);
}
