// The rows of cpu_peers.py that the benchmark itself does not have.

#include <tensorkit/tensorkit.hpp>

#include "timing.hpp"

namespace {

namespace tk = tensorkit;
using namespace peers;

template <class T>
tk::Tensor<T> noise(const tk::Shape& shape, float low = -4) {
  auto tensor = tk::empty<T>(shape);
  fill(tensor.data(), tensor.numel(), low);
  return tensor;
}

template <class T>
void time_maths(const char* suffix) {
  const auto x = noise<T>({in_cache}), positive = noise<T>({in_cache}, 0.01F), out = noise<T>({in_cache});
  time_small("exp", suffix, in_cache, [&] { out.assign(tk::exp(x)); });
  time_small("log", suffix, in_cache, [&] { out.assign(tk::log(positive)); });
  time_small("sin", suffix, in_cache, [&] { out.assign(tk::sin(x)); });
  time_small("tanh", suffix, in_cache, [&] { out.assign(tk::tanh(x)); });
  time_small("erf", suffix, in_cache, [&] { out.assign(tk::erf(x)); });
  time_small("sigmoid", suffix, in_cache, [&] { out.assign(tk::sigmoid(x)); });
  time_small("gelu", suffix, in_cache, [&] { out.assign(tk::gelu(x)); });
}

}  // namespace

int main(int argc, char** argv) {
  const std::string_view section = section_of(argc, argv);
  if (section == "maths") {
    time_maths<float>("_f32");
    time_maths<double>("_f64");
  } else if (section == "tiny") {
    const auto a = noise<float>({tiny}), b = noise<float>({tiny}), out = noise<float>({tiny});
    time_small("add_64", "_f32", 1, [&] { out.assign(a + b); });
  } else if (section == "allocating") {
    const auto a = noise<float>({n}), b = noise<float>({n});
    const auto wide = noise<double>({n / 2});
    time_large("cadd_f32", [&] { tk::eval(tk::add(a, b, 2.5)); });
    time_large("exp_f64", [&] { tk::eval(tk::exp(wide)); });
    time_large("softmax_131072_f32", [&] { tk::eval(tk::softmax(a.view({-1, 131072}), 1)); });
  }
}
