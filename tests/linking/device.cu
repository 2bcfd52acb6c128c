#include "linking/libraries.hpp"

#if !defined(NAME)
#define NAME linked_device
#endif

namespace tk = tensorkit;

namespace {

tk::Tensor<float> evaluate(const linking::Centred& e) { return e; }
tk::Tensor<float, tk::Cuda> to_gpu(const tk::Tensor<float>& x) { return x.to(tk::Cuda{}); }
tk::Tensor<float> to_cpu(const tk::Tensor<float, tk::Cuda>& x) { return x.to(tk::Cpu{}); }
const void* stream() { return tk::current_stream(); }

bool guards(const linking::Device& other) {
  const tk::StreamGuard guard{cudaStreamPerThread};
  return other.current_stream() == cudaStreamPerThread;
}

}  // namespace

const linking::Device NAME{&evaluate, &to_gpu, &to_cpu, &guards, &stream};
