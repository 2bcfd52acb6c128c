#include <cstddef>
#include <memory>
#include <stdexcept>
#include <string>

#include <cuda_runtime.h>

#include "device.hpp"

namespace bench {
namespace {

void check(cudaError_t status) {
  if (status != cudaSuccess) throw std::runtime_error(std::string("CUDA: ") + cudaGetErrorString(status));
}

std::shared_ptr<void> allocate(std::size_t bytes) {
  void* memory = nullptr;
  check(cudaMalloc(&memory, bytes));
  return {memory, cudaFree};
}

class CudaDevice final : public Device {
 public:
  CudaDevice() { devices()["cuda"] = this; }

  bool is_present() const override {
    int count = 0;
    return cudaGetDeviceCount(&count) == cudaSuccess && count > 0;
  }

  std::string name() const override {
    cudaDeviceProp properties{};
    check(cudaGetDeviceProperties(&properties, 0));
    return properties.name;
  }

  int calls_per_sample() const override { return 20; }
  void wait() const override { check(cudaDeviceSynchronize()); }

  double measure_copy() const override {
    constexpr std::size_t bytes = std::size_t{1} << 30;
    const auto source = allocate(bytes);
    const auto target = allocate(bytes);
    fill(source.get(), 1, bytes);
    const auto copy = [&] { check(cudaMemcpyAsync(target.get(), source.get(), bytes, cudaMemcpyDeviceToDevice)); };
    return 2.0 * bytes / median_ms(*this, copy);
  }

  void fill(void* memory, int byte, std::size_t bytes) const override {
    wait();
    check(cudaMemset(memory, byte, bytes));
    wait();
  }

  void copy_to_host(void* host, const void* memory, std::size_t bytes) const override {
    check(cudaMemcpy(host, memory, bytes, cudaMemcpyDeviceToHost));
  }
};

const CudaDevice cuda_device;

}  // namespace
}  // namespace bench
