#pragma once

// The C++ side of a case. run.py loads each case as a shared library and lends it PyTorch's tensors, so that both sides
// work on the same values. The calls are timed here, where Python adds nothing to them.

#include <algorithm>
#include <array>
#include <chrono>
#include <cstdint>
#include <cstdio>
#include <exception>
#include <functional>
#include <memory>
#include <stdexcept>
#include <vector>

#include <tensorkit/tensorkit.hpp>

namespace formulas {

namespace tk = tensorkit;

#ifdef __CUDACC__
using Backend = tk::Cuda;
#else
using Backend = tk::Cpu;
#endif

/// A contiguous tensor. This struct and the next are declared again in library.py.
struct Argument {
  void* data;
  std::int64_t rank;
  const std::int64_t* shape;
};

struct Call {
  const Argument* arguments;
  /// With 0 the case runs once, and is not timed.
  std::int64_t calls_per_sample;
  std::int64_t in_a_graph;
  double microseconds;
  char error[512];
};

template <class T>
tk::Tensor<T, Backend> tensor(const Call& call, int index) {
  const Argument& argument = call.arguments[index];
  tk::Shape shape;
  for (std::int64_t d = 0; d < argument.rank; ++d) shape.push_back(argument.shape[d]);
  return tk::from_blob(static_cast<T*>(argument.data), shape, Backend{});
}

template <class T>
std::vector<tk::Tensor<T, Backend>> tensors(const Call& call, int first, int count) {
  std::vector<tk::Tensor<T, Backend>> list;
  list.reserve(static_cast<std::size_t>(count));
  for (int i = 0; i < count; ++i) list.push_back(tensor<T>(call, first + i));
  return list;
}

/// The median of 5 samples of the time of one call, after one more sample as a warm-up.
inline double median_microseconds(std::int64_t calls, const std::function<void()>& work) {
  using Clock = std::chrono::steady_clock;
  std::array<double, 6> samples{};
  for (double& sample : samples) {
    const Clock::time_point start = Clock::now();
    for (std::int64_t i = 0; i < calls; ++i) work();
    tk::synchronize(Backend{});
    sample = std::chrono::duration<double, std::micro>(Clock::now() - start).count() / static_cast<double>(calls);
  }
  std::sort(samples.begin() + 1, samples.end());
  return samples[3];
}

#ifdef __CUDACC__
inline void check(cudaError_t status) {
  if (status != cudaSuccess) throw std::runtime_error(cudaGetErrorString(status));
}

/// The same for calls that a graph replays.
inline double replayed_microseconds(std::int64_t calls, const std::function<void()>& work) {
  cudaStream_t stream = nullptr;
  check(cudaStreamCreate(&stream));
  const std::shared_ptr<void> stream_owner(stream, cudaStreamDestroy);
  const tk::StreamGuard guard{stream};
  check(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
  for (std::int64_t i = 0; i < calls; ++i) work();
  cudaGraph_t graph = nullptr;
  check(cudaStreamEndCapture(stream, &graph));
  const std::shared_ptr<void> graph_owner(graph, cudaGraphDestroy);
  cudaGraphExec_t executable = nullptr;
  check(cudaGraphInstantiate(&executable, graph));
  const std::shared_ptr<void> executable_owner(executable, cudaGraphExecDestroy);
  return median_microseconds(4, [&] { check(cudaGraphLaunch(executable, stream)); }) / static_cast<double>(calls);
}
#else
inline double replayed_microseconds(std::int64_t /*calls*/, const std::function<void()>& /*work*/) {
  throw std::invalid_argument("only a GPU replays graphs");
}
#endif

/// Runs or times the work that `bind` returns. An exception becomes a message, since it cannot pass into Python.
inline void answer(Call& call, const std::function<std::function<void()>()>& bind) {
  try {
    const std::function<void()> work = bind();
    work();
    tk::synchronize(Backend{});
    if (call.calls_per_sample == 0) return;
    call.microseconds =
        (call.in_a_graph != 0 ? replayed_microseconds : median_microseconds)(call.calls_per_sample, work);
  } catch (const std::exception& error) {
    std::snprintf(call.error, sizeof(call.error), "%s", error.what());
  }
}

}  // namespace formulas
