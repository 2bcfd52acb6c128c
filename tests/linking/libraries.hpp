#pragma once

// What the parts of the program export. library.cpp and device.cu each make two libraries, one with hidden symbols.
// device.cu is also linked into the program.

#include <tensorkit/tensorkit.hpp>

namespace linking {

namespace tk = tensorkit;

inline auto centred(const tk::Tensor<float>& x) { return x - tk::mean(x, -1, tk::keepdim); }
using Centred = decltype(centred({}));

inline auto gradient_of_windows(const tk::Tensor<float>& x) {
  return tk::grad([](const auto& v) { return tk::sum(v.unfold(-1, 2, 1)); }, x);
}
using Gradient = decltype(gradient_of_windows({}));

struct Library {
  Centred (*centred)(const tk::Tensor<float>&);
  Gradient (*gradient)(const tk::Tensor<float>&);
  tk::Tensor<float> (*evaluate)(const Centred&);
};

struct Device {
  /// On the CPU, by code that nvcc compiled.
  tk::Tensor<float> (*evaluate)(const Centred&);
  tk::Tensor<float, tk::Cuda> (*to_gpu)(const tk::Tensor<float>&);
  tk::Tensor<float> (*to_cpu)(const tk::Tensor<float, tk::Cuda>&);
  tk::Tensor<float, tk::Cuda> (*scan_centred)(const tk::Tensor<float, tk::Cuda>&);
  /// Whether `other` sees a stream guard that is made here.
  bool (*guards)(const Device& other);
  const void* (*current_stream)();
};

}  // namespace linking

extern "C" {
[[gnu::visibility("default")]] extern const linking::Library default_library, hidden_library;
[[gnu::visibility("default")]] extern const linking::Device linked_device, default_device, hidden_device;
}
