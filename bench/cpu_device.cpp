#include <cstddef>
#include <cstdint>
#include <cstring>
#include <fstream>
#include <string>
#include <vector>

#include "device.hpp"
#include "harness.hpp"

namespace bench {
namespace {

class CpuDevice final : public Device {
 public:
  CpuDevice() { devices()["cpu"] = this; }

  bool is_present() const override { return true; }

  std::string name() const override {
    std::ifstream info("/proc/cpuinfo");
    std::string line;
    while (std::getline(info, line) && !line.starts_with("model name")) {
    }
    const std::size_t colon = line.find(": ");
    const std::string model = colon == std::string::npos ? "CPU" : line.substr(colon + 2);
    return model + ", " + std::to_string(thread_count()) + " threads";
  }

  int calls_per_sample() const override { return 1; }
  void wait() const override {}

  double measure_copy() const override {
    constexpr std::int64_t bytes = std::int64_t{1} << 26;
    const std::vector<char> source(bytes, 1);
    std::vector<char> target(bytes);
    const auto copy = [&](std::int64_t start, std::int64_t stop) {
      std::memcpy(target.data() + start, source.data() + start, static_cast<std::size_t>(stop - start));
    };
    return 2.0 * bytes / median_ms(*this, [&] { parallel_for(bytes, copy); });
  }

  void fill(void* memory, int byte, std::size_t bytes) const override { std::memset(memory, byte, bytes); }
  void copy_to_host(void* host, const void* memory, std::size_t bytes) const override {
    std::memcpy(host, memory, bytes);
  }
};

const CpuDevice cpu_device;

}  // namespace
}  // namespace bench
