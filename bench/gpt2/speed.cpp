// Times the GPT-2 example at the size of the 124M model, with random weights. peer.py does the same for PyTorch.

#include <cstddef>
#include <cstdint>
#include <cstdio>
#include <exception>

#include "../../examples/gpt2/decoder.hpp"
#include "../../examples/gpt2/trainer.hpp"
#include "../formulas/harness.hpp"

namespace {

namespace tk = tensorkit;
using formulas::Backend;

/// The vocabulary is padded, as the peer's is.
constexpr gpt2::Config config{.vocabulary = 50304, .context = 1024, .width = 768, .layers = 12, .heads = 12};

/// Each call decodes the 512th token.
template <class T>
void time_decoding(const char* type) {
  const auto model = gpt2::Model<T, Backend>::random(config, {});
  const gpt2::Decoder decoder(model, 512);
  const auto token = tk::zeros<std::int64_t>({1}, Backend{});
  const auto next = tk::zeros<std::int64_t>({}, Backend{});
  const auto decode = [&] { next.assign(tk::argmax(decoder.logits(token, 511), 0)); };
  std::printf("decode, %s: %.3f ms a token", type, formulas::median_microseconds(20, decode) / 1e3);
#ifdef __CUDACC__
  std::printf(", %.3f in a CUDA graph", formulas::replayed_microseconds(5, decode) / 1e3);
#endif
  std::puts("");
}

#ifdef __CUDACC__
std::size_t used_bytes() {
  std::size_t free = 0;
  std::size_t total = 0;
  formulas::check(cudaMemGetInfo(&free, &total));
  return total - free;
}

void time_training() {
  constexpr std::int64_t batch = 32;
  const std::size_t before = used_bytes();
  const auto model = gpt2::Model<tk::bfloat16, Backend>::random(config, {});
  gpt2::Trainer trainer(model, 1e-4);
  // Skewed, as words are.
  const tk::Tensor tokens =
      tk::cast<std::int64_t>(tk::pow(50257, tk::rand<float>({batch, config.context + 1}, {}, Backend{}))) - 1;
  const double ms = formulas::median_microseconds(2, [&] { trainer.step(tokens); }) / 1e3;
  // The pool keeps all that it has taken, so this is the peak, with the libraries' own memory.
  std::printf("train, bfloat16: %.1f ms, %.0fk tokens/s, peak %.1f GB\n", ms,
              static_cast<double>(batch * config.context) / ms, static_cast<double>(used_bytes() - before) / 1e9);
}
#endif

}  // namespace

int main() {
  try {
#ifdef __CUDACC__
    time_training();
#else
    time_decoding<float>("float");
#endif
    time_decoding<tk::bfloat16>("bfloat16");
  } catch (const std::exception& error) {
    std::fprintf(stderr, "%s\n", error.what());
    return 1;
  }
}
