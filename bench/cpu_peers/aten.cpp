// The rows of cpu_peers.py in PyTorch's C++ interface, which leaves out Python's share of a short call.

#include <ATen/core/Tensor.h>
#include <ATen/ops/add.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/erf.h>
#include <ATen/ops/exp.h>
#include <ATen/ops/gelu.h>
#include <ATen/ops/log.h>
#include <ATen/ops/sigmoid.h>
#include <ATen/ops/sin.h>
#include <ATen/ops/softmax.h>
#include <ATen/ops/tanh.h>
#include <c10/core/InferenceMode.h>

#include "timing.hpp"

namespace {

using namespace peers;

template <class T>
at::Tensor noise(std::int64_t count, float low = -4) {
  at::Tensor tensor = at::empty({count}, at::dtype<T>());
  fill(tensor.data_ptr<T>(), count, low);
  return tensor;
}

template <class T>
void time_maths(const char* suffix) {
  const at::Tensor x = noise<T>(in_cache), positive = noise<T>(in_cache, 0.01F);
  at::Tensor out = noise<T>(in_cache);
  time_small("exp", suffix, in_cache, [&] { at::exp_out(out, x); });
  time_small("log", suffix, in_cache, [&] { at::log_out(out, positive); });
  time_small("sin", suffix, in_cache, [&] { at::sin_out(out, x); });
  time_small("tanh", suffix, in_cache, [&] { at::tanh_out(out, x); });
  time_small("erf", suffix, in_cache, [&] { at::erf_out(out, x); });
  time_small("sigmoid", suffix, in_cache, [&] { at::sigmoid_out(out, x); });
  time_small("gelu", suffix, in_cache, [&] { at::gelu_out(out, x); });
}

}  // namespace

int main(int argc, char** argv) {
  const c10::InferenceMode without_autograd;  // PyTorch at its fastest
  const std::string_view section = section_of(argc, argv);
  if (section == "maths") {
    time_maths<float>("_f32");
    time_maths<double>("_f64");
  } else if (section == "tiny") {
    const at::Tensor a = noise<float>(tiny), b = noise<float>(tiny);
    at::Tensor out = noise<float>(tiny);
    time_small("add_64", "_f32", 1, [&] { at::add_out(out, a, b); });
  } else if (section == "allocating") {
    const at::Tensor a = noise<float>(n), b = noise<float>(n), wide = noise<double>(n / 2);
    time_large("cadd_f32", [&] { at::add(a, b, 2.5); });
    time_large("exp_f64", [&] { at::exp(wide); });
    time_large("softmax_131072_f32", [&] { at::softmax(a.view({-1, 131072}), 1); });
  }
}
