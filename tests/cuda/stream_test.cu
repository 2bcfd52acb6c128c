// Streams, graphs, memory and errors on CUDA.

#include <cstddef>
#include <cstdint>
#include <string>
#include <thread>

#include <cuda/std/mdspan>

#include <tensorkit/dlpack.hpp>
#include <tensorkit/mdspan.hpp>

#include "cuda/delay.cuh"
#include "support/cuda_tools.cuh"
#include "support/testing.hpp"
#include "support/thrown.hpp"

namespace {

using namespace testing;
using namespace testing::streams;
using std::int64_t;

TEST_CASE("guards nest, and belong to their thread", "[stream]") {
  const Stream outer, inner;
  CHECK(tk::current_stream() == cudaStreamLegacy);
  {
    const tk::StreamGuard outer_guard{outer};
    {
      const tk::StreamGuard inner_guard{inner};
      CHECK(tk::current_stream() == static_cast<cudaStream_t>(inner));
      const tk::StreamGuard back_to_default{nullptr};
      CHECK(tk::current_stream() == cudaStreamLegacy);
    }
    CHECK(tk::current_stream() == static_cast<cudaStream_t>(outer));
    cudaStream_t of_another_thread = nullptr;
    std::thread([&] { of_another_thread = tk::current_stream(); }).join();
    CHECK(of_another_thread == cudaStreamLegacy);
  }
  CHECK(tk::current_stream() == cudaStreamLegacy);
}

TEST_CASE("work is queued on the current stream, and only reading back waits", "[stream]") {
  const auto old = ready(1);
  const Stream stream;
  const tk::StreamGuard guard{stream};
  {
    const Delay delay(stream);
    old.assign(2.0F);
    const tk::Tensor sum = tk::sum(old);
    tk::check_errors(backend);
    CHECK(stream.is_busy());
    float first = 0;
    require_success(cudaMemcpy(&first, old.data(), sizeof(float), cudaMemcpyDeviceToHost));
    CHECK(first == 1);
    Delay::release();
    CHECK(sum.item() == 2 * total);
  }
  const Delay delay(stream, 100);
  CHECK(tk::sum(tk::full<float>({count}, 3.0F, backend)).item() == 3 * total);
}

TEST_CASE("memory is not reused while another stream still reads a view of it", "[stream]") {
  const Stream stream;
  auto x = ready(1);
  const auto sum = tk::empty<float>({}, backend);
  tk::synchronize(backend);

  const Delay delay(stream, 1000);  // the pool may make the default stream wait for this one, which is right too
  {
    const tk::StreamGuard guard{stream};
    sum.assign(tk::sum(x.slice(0, count / 2)));
  }
  x = {};
  // These would be given the memory of `x`, if it were free.
  for (int i = 0; i < 4; ++i) tk::full<float>({count}, 100.0F, backend);
  CHECK(stream.is_busy());
  tk::synchronize(backend);
  Delay::release();
  stream.wait();
  CHECK(sum.item() == total / 2);
}

TEST_CASE("a deleter runs only after the work on its memory", "[stream][interop]") {
  const auto x = ready(1);
  const auto host = tk::full<float>({count}, 5.0F, tk::Cpu{.pinned = true});
  const Stream stream;
  const tk::StreamGuard guard{stream};
  int calls_when_idle = 0;
  const auto deleter = [&](float*) { calls_when_idle += !stream.is_busy(); };
  {
    const Delay delay(stream, 100);
    tk::from_blob(x.data(), {count}, backend).assign(2.0F);
    CHECK(stream.is_busy());
    tk::from_blob(x.data(), {count}, backend, deleter).assign(3.0F);
    CHECK(calls_when_idle == 1);
  }
  const Delay delay(stream, 100);
  tk::copy(x, tk::from_blob(host.data(), {count}, host.backend(), deleter));
  CHECK(calls_when_idle == 2);
}

TEST_CASE("an exported tensor is ready on the consumer's stream, and stays until that is done", "[stream][interop]") {
  auto x = ready(1);
  const auto sum = tk::empty<float>({}, backend);
  tk::synchronize(backend);
  const Stream producer, consumer;
  const Delay delay(producer, 200);
  DLManagedTensorVersioned* exported = nullptr;
  {
    const tk::StreamGuard guard{producer};
    exported = tk::to_dlpack(x.assign(2.0F), consumer);
    x = {};
  }
  CHECK(exported->dl_tensor.device.device_type == kDLCUDA);
  CHECK(consumer.is_busy());
  {
    const tk::StreamGuard guard{consumer};
    using View = cuda::std::mdspan<float, cuda::std::dextents<int, 1>, cuda::std::layout_stride>;
    const auto view = tk::to_mdspan<View>(tk::from_dlpack<float, tk::Cuda>(exported->dl_tensor));
    sum.assign(tk::sum(tk::from_mdspan(view, backend)));
  }
  exported->deleter(exported);
  for (int i = 0; i < 4; ++i) tk::full<float>({count}, 100.0F, backend);
  consumer.wait();
  CHECK(sum.item() == 2 * total);
}

TEST_CASE("a tensor may outlive the stream that made it", "[stream]") {
  Tensor<float> x;
  {
    const Stream stream;
    const tk::StreamGuard guard{stream};
    x = ready(2);
  }
  CHECK(tk::sum(x).item() == 2 * total);
  x = {};
  CHECK(tk::sum(ready(3)).item() == 3 * total);
}

TEST_CASE("copies from and to pinned memory do not wait", "[stream]") {
  const auto in = tk::full<float>({count}, 5.0F, tk::Cpu{.pinned = true});
  const auto out = tk::full<float>({count}, 0.0F, tk::Cpu{.pinned = true});
  cudaPointerAttributes attributes{};
  require_success(cudaPointerGetAttributes(&attributes, in.data()));
  CHECK(attributes.type == cudaMemoryTypeHost);

  const auto x = ready(1);
  const Stream stream;
  const tk::StreamGuard guard{stream};
  const Delay delay(stream);
  tk::copy(x, in);
  tk::copy(out, x);
  CHECK(stream.is_busy());
  CHECK(out(count - 1) == 0);
  Delay::release();
  tk::synchronize(backend);
  check_equal(out, Values(count, 5));
}

TEST_CASE("a copy to ordinary memory waits, and a pinned source may be dropped", "[stream]") {
  const auto x = ready(1);
  const auto out = tk::full<float>({count}, 0.0F);
  auto in = tk::full<float>({count}, 5.0F, tk::Cpu{.pinned = true});
  const Stream stream;
  const tk::StreamGuard guard{stream};
  const Delay delay(stream, 100);
  tk::copy(x, in);
  in = {};
  tk::copy(out, x);
  check_equal(out, Values(count, 5));
}

TEST_CASE("each block goes back to the allocator that lent it", "[stream]") {
  constexpr std::size_t bytes = count * sizeof(float);
  const Stream stream;
  const tk::StreamGuard guard{stream};
  auto from_the_pool = tk::empty<float>({count}, backend);
  const CountingAllocator outer;
  Tensor<float> lent;
  const auto inner_counts = [&] {
    const CountingAllocator inner;
    lent = tk::full<float>({count}, 1.0F, backend);
    from_the_pool = {};
    return inner.counts();
  }();
  CHECK((inner_counts->allocated == bytes && inner_counts->freed == 0 && outer.bytes() == 0));
  CHECK(inner_counts->last_stream == static_cast<cudaStream_t>(stream));

  CHECK(tk::sum(lent).item() == total);
  CHECK(outer.bytes() == sizeof(float) + tk::explain(tk::sum(lent)).temporary_bytes);
  lent = {};
  CHECK((inner_counts->freed == bytes && outer.counts()->freed == outer.bytes()));
  check_thrown([] { tk::AllocatorGuard{tk::CudaAllocator{}}; },
               "ValueError: AllocatorGuard: the allocator needs both allocate and deallocate");
}

TEST_CASE("a captured assign replays on new values, temporaries and all", "[stream]") {
  const auto x = ready(1), sum = tk::full<float>({}, 0.0F, backend);
  tk::synchronize(backend);
  REQUIRE(tk::explain(tk::sum(x)).temporary_bytes > 0);  // the reduction is split

  const Stream stream;
  const tk::StreamGuard guard{stream};
  Graph graph(stream, [&] {
    x += x.flip(0);
    sum.assign(tk::sum(x));
  });
  CHECK(sum.item() == 0);
  for (const float factor : {2.0F, 4.0F, 8.0F}) {
    graph.replay();
    CHECK(sum.item() == factor * total);
  }
}

TEST_CASE("a replayed graph draws fresh numbers through a tensor offset", "[stream]") {
  const Stream stream;
  const tk::StreamGuard guard{stream};
  const auto offset = tk::tensor<int64_t>(0, backend);
  const auto drawn = tk::empty<float>({100'000}, backend);
  Graph graph(stream, [&] {
    tk::assign(tk::tie(drawn, offset), tk::rand<float>(drawn.shape(), {.seed = 9, .offset = offset}, backend),
               offset + 1);
  });
  for (int step = 0; step < 3; ++step) {
    graph.replay();
    check_equal(drawn, values_of(tk::rand<float>(drawn.shape(), {.seed = 9, .offset = step}, tk::Cpu{})));
  }
}

TEST_CASE("a tensor may be dropped during a capture", "[stream]") {
  const Stream stream;
  const tk::StreamGuard guard{stream};
  const auto x = ready(1);
  auto unrelated = ready(2);
  Graph graph(stream, [&] {
    x.assign(3.0F);
    unrelated = {};
  });
  CHECK(graph.kernels() == 1);
  graph.replay();
  graph.replay();
  CHECK(tk::sum(x).item() == 3 * total);
}

TEST_CASE("pinned memory may be made and dropped during a capture", "[stream]") {
  const auto x = ready(1);
  const auto host = tk::full<float>({count}, 5.0F, tk::Cpu{.pinned = true});
  const Stream stream;
  const tk::StreamGuard guard{stream};
  bool deleted = false;
  auto lent = tk::from_blob(host.data(), {count}, host.backend(), [&](float*) { deleted = true; });
  tk::copy(x, lent);
  tk::Tensor<float> made;
  Graph graph(stream, [&] {
    made = tk::empty<float>({count}, host.backend());
    lent = {};
    CHECK(!deleted);
    tk::copy(made, x);
  });
  graph.replay();
  CHECK(made(count - 1) == 5);
  CHECK(tk::sum(x).item() == 5 * total);
  CHECK(deleted);
}

TEST_CASE("dropping a tensor waits for another thread's cudaStreamPerThread", "[stream]") {
  const auto x = ready(1);
  const auto never_released = make<int>({0});
  bool deleted = false;
  auto lent = tk::from_blob(x.data(), {count}, backend, [&](float*) { deleted = true; });
  tk::synchronize(backend);
  const tk::StreamGuard guard{cudaStreamPerThread};
  hold<><<<1, 1, 0, cudaStreamPerThread>>>(never_released.data(), 200'000'000);
  lent.assign(2.0F);
  std::thread([&] { lent = {}; }).join();
  CHECK(deleted);
  CHECK(cudaStreamQuery(cudaStreamPerThread) == cudaSuccess);
}

TEST_CASE("a program can go on after running out of memory", "[stream]") {
  const auto x = ready(1);
  std::size_t available = 0, capacity = 0;
  require_success(cudaMemGetInfo(&available, &capacity));
  CHECK(thrown_by([&] { tk::empty<std::uint8_t>({2 * capacity}, backend); }) ==
        "DeviceError: cuda: device 0 is out of memory while allocating " + std::to_string(2 * capacity) + " bytes");
  CHECK(cudaGetLastError() == cudaSuccess);
  {
    const tk::AllocatorGuard guard{{.allocate = [](std::size_t, int, cudaStream_t) -> void* { return nullptr; },
                                    .deallocate = [](void*, std::size_t, int, cudaStream_t) {}}};
    check_thrown([&] { x += x.flip(0); },
                 "DeviceError: cuda: device 0 is out of memory while allocating 4194304 bytes");
  }
  CHECK(tk::sum(x).item() == total);
}

TEST_CASE("a device that does not exist is an error", "[stream]") {
  const int devices = tk::Cuda::device_count();
  for (const int device : {-1, devices}) {
    const std::string expected = "DeviceError: cuda: there is no device " + std::to_string(device) +
                                 ": the driver, if there is one, reports " + std::to_string(devices);
    CHECK(thrown_by([&] { tk::empty<float>({1}, tk::Cuda{device}); }) == expected);
    CHECK(thrown_by([&] { tk::synchronize(tk::Cuda{device}); }) == expected);
  }
  int current = -1;
  require_success(cudaGetDevice(&current));
  CHECK(current == 0);
}

TEST_CASE("threads evaluate at once, each on its own stream", "[stream]") {
  const auto shared = ready(1);
  const Stream streams[3];
  Values sums(3);
  const auto work = [&](std::size_t t) {
    const tk::StreamGuard guard{streams[t]};
    for (int i = 0; i < 50; ++i) {
      const auto own = tk::full<float>({count}, static_cast<float>(t), backend);
      own += shared;
      sums[t] += tk::sum(own).item();
    }
  };
  std::thread threads[] = {std::thread(work, 0), std::thread(work, 1), std::thread(work, 2)};
  for (std::thread& thread : threads) thread.join();
  check_values(sums, {50 * total, 100 * total, 150 * total});
}

TEST_CASE("the CPU back end works in a file that nvcc compiles", "[stream]") {
  const auto formula = [](const auto& x) { return x - tk::amax(x, 1, tk::keepdim); };
  const auto host = tk::tensor<float>({{1, 5, 2}, {-3, -4, -1}});
  check_equal(formula(host), {-4, 0, -3, -2, -3, 0});
  check_equal(formula(host.to(backend)), {-4, 0, -3, -2, -3, 0});
}

}  // namespace
