// Copies between the host and a GPU, while the host's memory changes or goes away.

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "cuda/delay.cuh"
#include "support/cuda_tools.cuh"
#include "support/testing.hpp"
#include "support/thrown.hpp"

namespace copy_test {

using namespace testing;
using namespace testing::streams;

constexpr tk::Cpu pinned{.pinned = true};

enum class HostKind : std::uint8_t { pageable, page_locked, registered, managed };

std::shared_ptr<float> host_memory(HostKind kind, std::int64_t length) {
  const std::size_t bytes = static_cast<std::size_t>(length) * sizeof(float);
  float* data = nullptr;
  if (kind == HostKind::page_locked) {
    require_success(cudaMallocHost(&data, bytes));
    return {data, cudaFreeHost};
  }
  if (kind == HostKind::managed) {
    require_success(cudaMallocManaged(&data, bytes));
    return {data, cudaFree};
  }
  std::shared_ptr<float> plain(new float[static_cast<std::size_t>(length)], std::default_delete<float[]>());
  if (kind == HostKind::pageable) return plain;
  require_success(cudaHostRegister(plain.get(), bytes, cudaHostRegisterDefault));
  return {plain.get(), [plain](float* registered) { cudaHostUnregister(registered); }};
}

TEST_CASE("a copy is done with foreign host memory of any kind when it returns", "[copy]") {
  const auto x = ready(1);
  const Stream stream;
  const tk::StreamGuard guard{stream};
  for (const HostKind kind : {HostKind::pageable, HostKind::page_locked, HostKind::registered, HostKind::managed}) {
    for (const std::int64_t length : {std::int64_t{4}, count}) {
      // Without a deleter, tensorkit cannot keep even pinned memory alive under a copy.
      for (const tk::Cpu cpu : {tk::Cpu{}, pinned}) {
        CAPTURE(static_cast<int>(kind), length, cpu.pinned);
        const std::shared_ptr<float> memory = host_memory(kind, length);
        const auto host = tk::from_blob(memory.get(), {length}, cpu);
        const auto part = x.narrow(0, 0, length);
        const auto busy = [&](const std::function<void()>& copy, float next) {
          const Delay delay(stream, 20);
          copy();
          const float last = memory.get()[length - 1];
          std::fill_n(memory.get(), length, next);
          return last;
        };
        std::fill_n(memory.get(), length, 2.0F);
        Tensor<float> moved;
        busy([&] { moved = host.to(backend); }, 3);
        CHECK(tk::sum(moved).item() == 2 * static_cast<float>(length));
        busy([&] { tk::copy(part, host); }, 4);
        CHECK(tk::sum(part).item() == 3 * static_cast<float>(length));
        CHECK(busy([&] { tk::copy(host, part); }, 5) == 3);
      }
    }
  }
}

TEST_CASE("from_vector takes the values of a registered vector at the call", "[copy]") {
  ready(1);
  std::vector<float> values(count, 2);
  require_success(cudaHostRegister(values.data(), count * sizeof(float), cudaHostRegisterDefault));
  const std::shared_ptr<float> registration(values.data(), cudaHostUnregister);
  const Stream stream;
  const tk::StreamGuard guard{stream};
  const Delay delay(stream, 50);
  const auto x = tk::from_vector(values, {count}, backend);
  std::fill(values.begin(), values.end(), 3.0F);
  CHECK(tk::sum(x).item() == 2 * total);
}

TEST_CASE("`to` takes the values of a pinned tensor at the call", "[copy]") {
  ready(1);
  const auto host = tk::full<float>({count}, 2.0F, pinned);
  const Stream stream;
  const tk::StreamGuard guard{stream};
  const Delay delay(stream, 50);
  const auto x = host.to(backend);
  host.assign(3.0F);
  CHECK(tk::sum(x).item() == 2 * total);
}

TEST_CASE("a capture refuses copies that would read or write host memory later, and goes on", "[copy]") {
  const auto x = ready(1);
  const auto plain = tk::full<float>({count}, 2.0F), locked = tk::full<float>({count}, 2.0F, pinned);
  const std::string remedy =
      " the host: copy outside the capture, or call tk::copy with a contiguous pinned tensor of the same type and "
      "shape";
  const std::string upload = "ValueError: cuda: a graph cannot capture this copy from" + remedy;
  const std::string download = "ValueError: cuda: a graph cannot capture this copy to" + remedy;
  const Stream stream;
  Graph graph(stream, [&] {
    CHECK(thrown_by([] { tk::from_vector(std::vector<float>{1, 2}, {2}, backend); }) == upload);
    CHECK(thrown_by([] { tk::tensor<float>({1, 2}, backend); }) == upload);
    CHECK(thrown_by([&] { locked.to(backend); }) == upload);
    CHECK(thrown_by([&] { tk::copy(x, plain); }) == upload);
    CHECK(thrown_by([&] { tk::copy(x, locked.flip(0)); }) == upload);  // through a temporary on the host
    CHECK(thrown_by([&] { tk::copy(plain, x); }) == download);
    CHECK(thrown_by([&] { x[0].item(); }) == download);
    CHECK(thrown_by([] { tk::synchronize(backend); }) ==
          "ValueError: cuda: a graph cannot capture waiting for the stream");
    x.assign(4.0F);
  });
  graph.replay();
  CHECK(tk::sum(x).item() == 4 * total);
}

TEST_CASE("a captured copy reads pinned memory at each replay, and keeps it", "[copy]") {
  const auto x = ready(1), y = ready(1);
  auto host = tk::full<float>({count}, 2.0F, pinned);
  const Stream stream;
  Graph graph(stream, [&] {
    tk::copy(x, host);
    tk::copy(y.flip(0), host);  // through a temporary on the device
  });
  host.assign(3.0F);
  host = {};
  const auto next = tk::full<float>({count}, 100.0F, pinned);
  graph.replay();
  CHECK(tk::sum(x).item() == 3 * total);
  CHECK(tk::sum(y).item() == 3 * total);
}

TEST_CASE("freeing a pinned tensor waits for no stream that did not use it", "[copy]") {
  const auto x = ready(1);
  auto unused = tk::empty<float>({count}, pinned), used = tk::full<float>({count}, 2.0F, pinned);
  const Stream stream;
  const Delay delay(stream);
  tk::copy(x, used);
  unused = {};
  used = {};
  CHECK(stream.is_busy());
  CHECK(tk::sum(x).item() == 2 * total);
}

TEST_CASE("pinned memory is not reused under a queued copy", "[copy]") {
  const auto x = ready(1);
  const Stream stream;
  const tk::StreamGuard guard{stream};
  auto host = tk::full<float>({count + 1}, 2.0F, pinned);
  const float* const address = host.data();
  const Delay delay(stream, 50);
  tk::copy(x, host.narrow(0, 0, count));
  host = {};
  CHECK(tk::full<float>({count + 1}, 100.0F, pinned).data() == address);
  CHECK(tk::sum(x).item() == 2 * total);
}

TEST_CASE("idle pinned memory goes back to the system once there is much of it", "[copy]") {
  const float* const large = tk::empty<float>({std::int64_t{80} << 20}, pinned).data();
  const auto other_size = tk::empty<float>({std::int64_t{20} << 20}, pinned);
  cudaPointerAttributes attributes{};
  // Two far ends, since the new block may lie over one of them.
  int registered = 0;
  for (const float* address : {large, large + (std::int64_t{79} << 20)}) {
    require_success(cudaPointerGetAttributes(&attributes, address));
    registered += attributes.type == cudaMemoryTypeHost;
  }
  CHECK(registered < 2);
}

}  // namespace copy_test
