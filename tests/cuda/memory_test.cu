// Device memory under graphs, other allocators and other devices' limits.

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <thread>
#include <utility>
#include <vector>

#include <tensorkit/dlpack.hpp>
#include <tensorkit/sort.hpp>

#include "cuda/delay.cuh"
#include "support/cuda_tools.cuh"
#include "support/testing.hpp"
#include "support/thrown.hpp"

namespace memory_test {

using namespace testing;
using namespace testing::streams;

constexpr std::size_t bytes = count * sizeof(float);

/// CUDA reports the end of a graph from another thread, and tensorkit acts on that when it next frees a tensor.
bool comes_true(const std::function<bool()>& condition) {
  for (int attempt = 0; attempt < 2000 && !condition(); ++attempt) {
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
    tk::empty<float>({1}, tk::Cpu{.pinned = true});
  }
  return condition();
}

/// These get the memory of any tensor of `count` elements that is free.
void overwrite_free_memory() {
  std::vector<Tensor<float>> tensors(8);
  for (auto& tensor : tensors) tensor = tk::full<float>({count}, 100.0F, backend);
}

void begin_capture(cudaStream_t stream) {
  require_success(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
}

void discard_capture(cudaStream_t stream) {
  cudaGraph_t graph = nullptr;
  require_success(cudaStreamEndCapture(stream, &graph));
  require_success(cudaGraphDestroy(graph));
}

TEST_CASE("a tensor that is made during a capture may be kept", "[memory]") {
  for (const bool is_lent : {false, true}) {
    CAPTURE(is_lent);
    const auto x = ready(1);
    std::optional<CountingAllocator> allocator;
    if (is_lent) allocator.emplace();
    const Stream stream;
    Tensor<float> kept;
    {
      Graph graph(stream, [&] {
        kept = tk::eval(x + x);
        x.assign(kept);
      });
      for (const float factor : {2.0F, 4.0F, 8.0F}) {
        graph.replay();
        CHECK(tk::sum(kept).item() == factor * total);
      }
    }
    overwrite_free_memory();
    CHECK(tk::sum(kept).item() == 8 * total);
  }
}

TEST_CASE("a graph runs after the stream that made its input", "[memory]") {
  const auto sum = tk::empty<float>({}, backend);
  ready(1);
  const Stream maker, stream;
  const tk::StreamGuard guard{maker};
  const Delay delay(maker, 100);
  const auto x = tk::full<float>({count}, 7.0F, backend);
  Graph graph(stream, [&] { sum.assign(tk::sum(x)); });
  graph.replay();
  CHECK(sum.item() == 7 * total);
}

TEST_CASE("a graph keeps the tensors that it uses, and no longer than it lives", "[memory]") {
  const auto sum = tk::empty<float>({}, backend);
  const Stream stream;
  const CountingAllocator allocator;
  auto x = ready(2);
  const auto counts = allocator.counts();
  {
    Graph graph(stream, [&] { sum.assign(tk::sum(x)); });
    x = {};
    overwrite_free_memory();
    tk::synchronize(backend);
    graph.replay();
    CHECK(sum.item() == 2 * total);
    CHECK(counts->allocated - counts->freed >= bytes);
  }
  CHECK(comes_true([&] { return counts->freed == counts->allocated; }));
}

TEST_CASE("a deleter is put off until no graph can use its memory", "[memory][interop]") {
  const auto x = ready(1);
  const Stream stream;
  const auto deleted = std::make_shared<bool>(false);
  {
    Graph graph(stream, [&] {
      tk::from_blob(x.data(), {count}, backend, [deleted](float*) { *deleted = true; }).assign(2.0F);
    });
    graph.replay();
    CHECK(tk::sum(x).item() == 2 * total);
    CHECK(!*deleted);
  }
  CHECK(comes_true([&] { return *deleted; }));
}

TEST_CASE("a deleter that waits for the device does not run during a capture", "[memory][interop]") {
  const auto x = ready(1);
  float* data = nullptr;
  require_success(cudaMalloc(&data, bytes));
  const auto status = std::make_shared<cudaError_t>(cudaErrorNotReady);
  auto lent = tk::from_blob(data, {count}, backend, [status](float* own) { *status = cudaFree(own); });
  lent.assign(2.0F);
  const Stream stream;
  const Graph graph(stream, [&] {
    lent = {};
    x.assign(3.0F);
  });
  CHECK(comes_true([&] { return *status == cudaSuccess; }));
}

TEST_CASE("the temporaries of one capture share memory", "[memory]") {
  const auto x = ready(1);
  const CountingAllocator allocator;
  const Stream stream;
  Graph graph(stream, [&] {
    for (int i = 0; i < 10; ++i) x.assign(tk::eval(x + x));
  });
  CHECK(allocator.bytes() == bytes);
  graph.replay();
  graph.replay();
  CHECK(x[count - 1].item() == 1 << 20);
}

TEST_CASE("a guard may end during a capture, with earlier work still queued", "[memory]") {
  for (const bool drops_in_capture : {false, true}) {
    CAPTURE(drops_in_capture);
    const auto sum = tk::empty<float>({}, backend);
    auto x = ready(1);
    const Stream stream;
    const Delay delay(stream, 500);
    {
      const tk::StreamGuard guard{stream};
      sum.assign(tk::sum(x));
      begin_capture(stream);
    }
    if (drops_in_capture) x = {};
    discard_capture(stream);
    x = {};
    overwrite_free_memory();
    tk::synchronize(backend);
    Delay::release();
    stream.wait();
    CHECK(sum.item() == total);
  }
}

TEST_CASE("an export may end during a capture, with the consumer's earlier work still queued", "[memory][interop]") {
  const auto sum = tk::empty<float>({}, backend);
  auto x = ready(1);
  const Stream consumer;
  const Delay delay(consumer, 500);
  DLManagedTensorVersioned* const exported = tk::to_dlpack(std::exchange(x, {}), consumer);
  {
    const tk::StreamGuard guard{consumer};
    sum.assign(tk::sum(tk::from_dlpack<float, tk::Cuda>(exported->dl_tensor)));
  }
  begin_capture(consumer);
  exported->deleter(exported);
  discard_capture(consumer);
  std::this_thread::sleep_for(std::chrono::milliseconds(20));  // for the graph's end to be reported
  tk::empty<float>({1}, backend);
  overwrite_free_memory();
  tk::synchronize(backend);
  Delay::release();
  consumer.wait();
  CHECK(sum.item() == total);
}

TEST_CASE("memory that such a guard held is freed once its stream is used again, or memory runs out", "[memory]") {
  for (const bool runs_out : {false, true}) {
    CAPTURE(runs_out);
    const auto x = ready(1);
    const Stream stream;
    const auto deleted = std::make_shared<bool>(false);
    {
      const tk::StreamGuard guard{stream};
      const auto lent = tk::from_blob(x.data(), {count}, backend, [deleted](float*) { *deleted = true; });
      lent.assign(2.0F);
      begin_capture(stream);
    }
    discard_capture(stream);
    tk::empty<float>({1}, backend);
    CHECK(!*deleted);
    if (runs_out) {
      CHECK_THROWS_AS(tk::empty<float>({std::int64_t{1} << 40}, backend), tk::DeviceError);
    } else {
      const tk::StreamGuard guard{stream};
      tk::empty<float>({1}, backend);
    }
    CHECK(*deleted);
  }
}

TEST_CASE("an allocator gets its memory back on a live stream, after the work of a destroyed one", "[memory]") {
  const auto sum = tk::empty<float>({}, backend);
  const auto never_released = make<int>({0});
  ready(1);
  cudaStream_t destroyed = nullptr;
  cudaStream_t given = nullptr;
  float sum_when_free = 0;
  Tensor<float> x;
  {
    const Stream stream;
    const tk::StreamGuard guard{destroyed = stream};
    {
      const tk::AllocatorGuard lender{{.allocate =
                                           [](std::size_t size, int /*device*/, cudaStream_t on) {
                                             void* data = nullptr;
                                             require_success(cudaMallocAsync(&data, size, on));
                                             return data;
                                           },
                                       .deallocate =
                                           [&](void* data, std::size_t /*size*/, int /*device*/, cudaStream_t on) {
                                             given = on;
                                             if (on == destroyed) return;
                                             cudaMemcpyAsync(&sum_when_free, sum.data(), 4, cudaMemcpyDefault, on);
                                             cudaFreeAsync(data, on);
                                           }}};
      x = tk::full<float>({count}, 2.0F, backend);
    }
    hold<><<<1, 1, 0, stream>>>(never_released.data(), 100'000'000);
    sum.assign(tk::sum(x));
  }
  x = {};
  REQUIRE((given != nullptr && given != destroyed));
  require_success(cudaStreamSynchronize(given));
  CHECK(sum_when_free == 2 * total);
}

TEST_CASE("a new stream is ordered after the one that made a tensor, even if it gets its handle", "[memory]") {
  const auto never_released = make<int>({0});
  ready(1);
  for (int i = 0; i < 4; ++i) {
    Tensor<float> x;
    {
      const Stream stream;
      const tk::StreamGuard guard{stream};
      hold<><<<1, 1, 0, stream>>>(never_released.data(), 20'000'000);
      x = tk::full<float>({count}, static_cast<float>(i), backend);
    }
    const Stream stream;
    const tk::StreamGuard guard{stream};
    CHECK(tk::sum(x).item() == static_cast<float>(i) * total);
  }
}

TEST_CASE("memory is kept for the last of many guards of one stream", "[memory]") {
  const auto sum = tk::empty<float>({}, backend);
  auto x = ready(1);
  const Stream stream;
  const auto add_up = [&] {
    const tk::StreamGuard guard{stream};
    sum.assign(tk::sum(x.narrow(0, 0, count / 2)));
  };
  for (int i = 0; i < 10; ++i) add_up();
  const Delay delay(stream, 500);
  add_up();
  x = {};
  overwrite_free_memory();
  tk::synchronize(backend);
  Delay::release();
  stream.wait();
  CHECK(sum.item() == total / 2);
}

TEST_CASE("an error that was dealt with does not fail a later sort", "[memory]") {
  std::vector<float> values(1000);
  for (std::size_t i = 0; i < values.size(); ++i) values[i] = static_cast<float>(i * 7 % 1000);
  const auto x = tk::from_vector(values, {1000}, backend);
  const auto fail_to_allocate = [] {
    void* data = nullptr;
    return cudaMalloc(&data, std::size_t{1} << 50) == cudaSuccess ? data : nullptr;
  };
  // Like a caching allocator, it recovers from a failure of its own.
  const tk::AllocatorGuard guard{
      {.allocate =
           [&](std::size_t size, int /*device*/, cudaStream_t stream) {
             void* data = fail_to_allocate();
             if (size <= bytes) require_success(cudaMallocAsync(&data, size, stream));
             return data;
           },
       .deallocate = [](void* data, std::size_t, int, cudaStream_t stream) { cudaFreeAsync(data, stream); }}};
  CHECK_THROWS_AS(tk::empty<float>({2 * count}, backend), tk::DeviceError);
  CHECK(cudaPeekAtLastError() == cudaSuccess);
  const std::vector<float> sorted = tk::sort(x, 0).values.to_vector();
  for (std::size_t i = 0; i < sorted.size(); ++i) REQUIRE(sorted[i] == static_cast<float>(i));
  CHECK(tk::nonzero(x).size(0) == 999);
  cudaGetLastError();
}

TEST_CASE("a sort on another stream passes on the bad index of its input", "[memory]") {
  const auto x = make({1, 2, 3});
  const auto index = make<std::int64_t>({0, 3});
  const Stream first, second;
  Tensor<float> result;
  {
    const tk::StreamGuard guard{first};
    result = tk::eval(tk::gather(x, 0, index));
  }
  {
    const tk::StreamGuard guard{second};
    result = tk::sort(result, 0).values;
  }
  CHECK_THROWS_AS(result.to_vector(), tk::IndexError);
}

TEST_CASE("memory that is not aligned is given back and refused", "[memory]") {
  const auto x = ready(1);
  void* returned = nullptr;
  const tk::AllocatorGuard guard{{.allocate = [&](std::size_t, int, cudaStream_t) -> void* { return x.data() + 1; },
                                  .deallocate = [&](void* data, std::size_t, int, cudaStream_t) { returned = data; }}};
  CHECK(thrown_by([] { tk::empty<float>({4}, backend); }) ==
        "ValueError: AllocatorGuard: the allocator returned memory that is not aligned to 16 bytes");
  CHECK(returned == x.data() + 1);
}

TEST_CASE("nonzero counts past 2^31", "[memory]") {
  constexpr std::int64_t piece = std::int64_t{1} << 30;
  const std::vector<std::int64_t> places{3, piece - 1, piece, 2 * piece - 1, 2 * piece, 2 * piece + 99};
  std::size_t available = 0, capacity = 0;
  require_success(cudaMemGetInfo(&available, &capacity));
  if (available < 5 * piece) SKIP("the device has too little memory");
  const auto flags = tk::empty<bool>({2 * piece + 100}, backend);
  require_success(cudaMemset(flags.data(), 0, static_cast<std::size_t>(flags.numel())));
  for (const std::int64_t place : places) require_success(cudaMemset(flags.data() + place, 1, 1));
  CHECK(tk::nonzero(flags).to_vector() == places);
}

TEST_CASE("a device without memory pools works, in graphs too", "[memory]") {
  cudaMemPool_t& pool = tk::detail::cuda::device_state(backend.device).pool;
  const std::shared_ptr<void> restore(nullptr, [&pool, real = std::exchange(pool, nullptr)](void*) { pool = real; });
  const auto x = ready(1);
  const Stream stream;
  Graph graph(stream, [&] { x.assign(tk::eval(x + x)); });
  graph.replay();
  graph.replay();
  CHECK(tk::sum(x).item() == 4 * total);
  CHECK_THROWS_AS(tk::empty<float>({std::int64_t{1} << 40}, backend), tk::DeviceError);
}

TEST_CASE("clusters are as large as the device can run", "[memory]") {
  const tk::detail::cuda::DeviceProfile& gpu = tk::detail::cuda::device_state(backend.device).profile;
  if (!gpu.has_bulk_copies) SKIP("there are no clusters");
  // Only a small slice of a card has too few multiprocessors side by side.
  if (gpu.multiprocessors >= 100) CHECK(gpu.max_cluster == 8);
  const auto* const kernel = reinterpret_cast<const void*>(&hold<1>);
  require_success(cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, gpu.block_bytes));
  const auto released = make<int>({1});
  cudaLaunchAttribute cluster{};
  cluster.id = cudaLaunchAttributeClusterDimension;
  cluster.val.clusterDim = {static_cast<unsigned>(gpu.max_cluster), 1, 1};
  const cudaLaunchConfig_t config{
      dim3(cluster.val.clusterDim.x), dim3(256), static_cast<std::size_t>(gpu.block_bytes), nullptr, &cluster, 1};
  CHECK(cudaLaunchKernelEx(&config, &hold<1>, released.data(), 0) == cudaSuccess);
  tk::synchronize(backend);
}

// A runtime call that tensorkit made without choosing the device would give the thread a context, on device 0.
TEST_CASE("a thread that uses only device 1 is given no context", "[memory]") {
  if (tk::Cuda::device_count() < 2) SKIP("there is only one device");
  const tk::Cuda gpu{1};
  require_success(cudaSetDevice(1));
  const Stream first, second;
  require_success(cudaSetDevice(0));
  const auto host = tk::full<float>({count}, 2.0F, tk::Cpu{.pinned = true});
  std::vector<std::string> bound_by;
  float sum = 0;
  std::thread([&] {
    const auto after = [&](const char* step) {
      if (tk::detail::cuda::bound_device() >= 0) bound_by.emplace_back(step);
    };
    for (cudaStream_t stream : {cudaStreamLegacy, cudaStreamPerThread, static_cast<cudaStream_t>(first)}) {
      auto x = tk::full<float>({count}, 1.0F, gpu);
      after("evaluating");
      auto lent = tk::from_blob(x.data(), {count}, gpu, [](float*) {});
      tk::synchronize(gpu);
      for (int i = 0; i < 10; ++i) {
        const tk::StreamGuard guard{stream};
        tk::copy(x, host);
        sum += tk::sum(lent).item();
        tk::check_errors(gpu);
      }
      after("guards");
      DLManagedTensorVersioned* const exported = tk::to_dlpack(x, second);
      exported->deleter(exported);
      after("exporting");
      lent = x = {};
      after("freeing");
    }
  }).join();
  CAPTURE(bound_by);
  CHECK(bound_by.empty());
  CHECK(sum == 60 * total);
}

TEST_CASE("two devices share one guard's stream for copies, and read each other's memory", "[memory]") {
  if (tk::Cuda::device_count() < 2) SKIP("there is only one device");
  const auto x = ready(2);
  const Stream stream;
  Tensor<float> other;
  {
    const tk::StreamGuard guard{stream};
    const Delay delay(stream, 50);
    other = x.to(tk::Cuda{1});
  }
  CHECK(tk::sum(other).item() == 2 * total);
  int can_access = 0;
  require_success(cudaDeviceCanAccessPeer(&can_access, 0, 1));
  if (can_access != 0) CHECK(tk::sum(tk::from_blob(other.data(), {count}, backend)).item() == 2 * total);
}

}  // namespace memory_test
