// The steps of a transformer block that lie between its matrix products, each a plain function and one kernel. Random
// tensors stand in for the products, and each step is checked by a property that it must have.
//
//   transformer_block [--device cpu|cuda]

#include <cstdint>
#include <cstdio>
#include <limits>
#include <stdexcept>
#include <string>
#include <tuple>

#include <tensorkit/tensorkit.hpp>

#include "support.hpp"

namespace {

constexpr int tokens = 256, heads = 8, head_width = 64, width = heads * head_width, hidden = 4 * width;

/// The new residual, and its RMSNorm.
auto add_and_norm(const auto& x, const auto& residual, const auto& weight) {
  const auto sum = x + residual;
  return std::tuple{sum, sum * tk::rsqrt(tk::mean(tk::square(sum), -1, tk::keepdim) + 1e-6) * weight};
}

/// Turns each pair of elements j and j + half by its angle.
auto rotary(const auto& x, const auto& cos, const auto& sin) {
  const std::int64_t half = x.size(-1) / 2;
  return x * cos + tk::cat(std::tuple{-x.slice(-1, half), x.slice(-1, 0, half)}, -1) * sin;
}

/// No token attends to a later one. The mask takes no memory.
auto causal_softmax(const auto& scores) {
  const auto position = tk::iota(scores.size(-1), scores.backend());
  return tk::softmax(tk::where(position <= position.unsqueeze(1), scores, -std::numeric_limits<float>::infinity()), -1);
}

auto swiglu(const auto& gate, const auto& up) { return tk::silu(gate) * up; }

/// int8 values, and the scale of each row.
auto quantized(const auto& x) {
  const auto scale = tk::amax(tk::abs(x), -1, tk::keepdim) / 127;
  return std::tuple{tk::cast<std::int8_t>(tk::round(x / scale)), scale};
}

auto explained(const char* step, const auto& results) {
  std::printf("%s:\n%s\n\n", step, to_string(tk::explain(results)).c_str());
  return tk::eval(results);
}

void require(const std::string& property, const auto& error, float limit = 1e-5F) {
  if (!(tk::max(tk::abs(error)).item() <= limit)) throw std::runtime_error("it is not true that " + property);
}

template <class Backend>
void transformer_block(const Backend& backend) {
  auto random = [&, seed = 0](const tk::Shape& shape) mutable {
    return tk::eval(tk::randn<float>(shape, {.seed = ++seed}, backend));
  };

  const auto weight = tk::linspace<float>(0.5, 1.5, width, backend);
  const auto [residual, normal] =
      explained("Residual add with RMSNorm", add_and_norm(random({tokens, width}), random({tokens, width}), weight));
  require("rows have a mean square of 1", tk::mean(tk::square(normal / weight), -1) - 1);

  const auto frequencies = tk::pow(10'000, tk::arange<float>(0, head_width, 2, backend) / -head_width);
  const auto angles = tk::iota(tokens, backend).view({tokens, 1, 1}) * tk::cat({frequencies, frequencies});
  const auto [cos, sin] = tk::eval(tk::cos(angles), tk::sin(angles));
  const auto queries = normal.view({tokens, heads, head_width});
  const auto turned = explained("Rotary embedding", rotary(queries, cos, sin));
  require("the opposite angles turn queries back", rotary(turned, cos, -sin) - queries);

  const auto attention = explained("Causal softmax", causal_softmax(random({heads, tokens, tokens})));
  require("a token's attention to the past sums to 1", tk::sum(attention.select(1, 9).slice(-1, 0, 10), -1) - 1);

  const auto gate = random({tokens, hidden}), up = random({tokens, hidden});
  const auto [bytes, scales] = explained("SwiGLU with int8 quantisation", quantized(swiglu(gate, up)));
  require("values are kept to half a step", gate / (1 + tk::exp(-gate)) * up / scales - bytes, 0.501F);

  std::printf("Every step is right on %s\n", examples::name_of(backend).c_str());
}

}  // namespace

int main(int argc, char** argv) {
  return examples::run(argc, argv, "transformer_block", [](const auto& backend, const examples::Arguments& arguments) {
    if (!arguments.empty()) throw examples::UsageError("there are no arguments");
    transformer_block(backend);
  });
}
