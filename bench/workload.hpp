#pragma once

// What a file of workloads includes. Such a file is compiled for the CPU by the C++ compiler, and for CUDA by nvcc.

#include <cstddef>
#include <cstdint>
#include <functional>
#include <initializer_list>
#include <utility>

#include <tensorkit/tensorkit.hpp>

#include "device.hpp"
#include "harness.hpp"
#include "host_copy.hpp"

namespace bench {

namespace tk = tensorkit;
using std::int64_t;

#ifdef __CUDACC__
using Backend = tk::Cuda;
constexpr const char* device_flag = "cuda";
constexpr int64_t cut = 1;
#else
using Backend = tk::Cpu;
constexpr const char* device_flag = "cpu";
constexpr int64_t cut = 16;  ///< Divides the leading dimension.
#endif

/// The length of the flat workloads.
constexpr int64_t n = (int64_t{1} << 28) / cut;

// These are in inputs.cpp, so that their kernels are compiled once.
template <class T, class B>
void fill_normal(tk::Tensor<T, B>& tensor, std::uint64_t seed);
template <class T, class B>
void fill_integers(tk::Tensor<T, B>& tensor, std::uint64_t seed, int low, int high, int step);

/// One run of one workload. It makes the operands, and so knows how many bytes the work must move.
template <class B>
class BasicRun {
 public:
  BasicRun(const Device& device, Result& result) : device_(device), result_(result) {}

  template <class T>
  tk::Tensor<T, B> randn(const tk::Shape& shape) {
    auto tensor = operand<T>(shape);
    fill_normal(tensor, ++seed_);
    return tensor;
  }

  /// Random values among low, low + step, ..., below high.
  template <class T>
  tk::Tensor<T, B> randint(int low, int high, const tk::Shape& shape, int step = 1) {
    auto tensor = operand<T>(shape);
    fill_integers(tensor, ++seed_, low, high, step);
    return tensor;
  }

  /// Random values of -1 and 1.
  tk::Tensor<float, B> signs(const tk::Shape& shape) { return randint<float>(-1, 3, shape, 2); }

  /// All bits are set, which is NaN or -1, so that an element that is never written is noticed.
  template <class T>
  tk::Tensor<T, B> output(const tk::Shape& shape) {
    auto tensor = operand<T>(shape);
    device_.fill(tensor.data(), 0xFF, static_cast<std::size_t>(tensor.numel()) * sizeof(T));
    return tensor;
  }

  void time(const std::function<void()>& work) {
    result_.ms = median_ms(device_, work);
    tk::synchronize(B{});  // Throws what a kernel has reported.
  }

  template <class T>
  HostCopy<T> read(const tk::Tensor<T, B>& tensor) const {
    return {device_, tensor.data(), tensor.numel()};
  }

 private:
  template <class T>
  tk::Tensor<T, B> operand(const tk::Shape& shape) {
    result_.bytes += shape.numel() * static_cast<int64_t>(sizeof(T));
    return tk::empty<T>(shape, B{});
  }

  const Device& device_;
  Result& result_;
  std::uint64_t seed_ = 0;
};

using Run = BasicRun<Backend>;

/// A global of this type adds a file's workloads to the benchmark.
template <class B>
struct BasicRegistration {
  using Rows = std::initializer_list<std::pair<const char*, void (*)(BasicRun<B>&)>>;

  BasicRegistration(Rows rows) : BasicRegistration("workloads", rows) {}

  BasicRegistration(const char* suite, Rows rows) {
    for (const auto& row : rows) {
      workloads().push_back(
          {device_flag, suite, row.first, [function = row.second](const Device& device, Result& result) {
             BasicRun<B> run(device, result);
             function(run);
           }});
    }
  }
};

using Registration = BasicRegistration<Backend>;

}  // namespace bench
