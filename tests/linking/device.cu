#include <tensorkit/sort.hpp>

#include "linking/libraries.hpp"

#if !defined(NAME)
#define NAME linked_device
#define IS_PROGRAM
#endif

namespace tk = tensorkit;

namespace {

tk::Tensor<float> evaluate(const linking::Centred& e) { return e; }
tk::Tensor<float, tk::Cuda> to_gpu(const tk::Tensor<float>& x) { return x.to(tk::Cuda{}); }
tk::Tensor<float> to_cpu(const tk::Tensor<float, tk::Cuda>& x) { return x.to(tk::Cpu{}); }
const void* stream() { return tk::current_stream(); }

/// A library's kernels differ from the program's, so the program's CUDA runtime does not know them.
tk::Tensor<float, tk::Cuda> scan_centred(const tk::Tensor<float, tk::Cuda>& x) {
#if defined(IS_PROGRAM)
  return tk::cumsum(x - tk::mean(x, -1, tk::keepdim), -1);
#else
  return tk::cumprod(tk::mean(x, -1, tk::keepdim) - x, -1);
#endif
}

bool guards(const linking::Device& other) {
  const tk::StreamGuard guard{cudaStreamPerThread};
  return other.current_stream() == cudaStreamPerThread;
}

}  // namespace

const linking::Device NAME{&evaluate, &to_gpu, &to_cpu, &scan_centred, &guards, &stream};
