#pragma once

#include <cstddef>
#include <functional>
#include <map>
#include <string>

namespace bench {

/// What the harness needs of a CPU or a GPU. It does not go through tensorkit, whose results it has to judge.
class Device {
 public:
  virtual ~Device() = default;

  virtual bool is_present() const = 0;
  virtual std::string name() const = 0;
  /// How many calls are queued back to back in one timing sample.
  virtual int calls_per_sample() const = 0;
  virtual void wait() const = 0;
  /// Bytes read plus bytes written in a millisecond by a large copy.
  virtual double measure_copy() const = 0;
  virtual void fill(void* memory, int byte, std::size_t bytes) const = 0;
  virtual void copy_to_host(void* host, const void* memory, std::size_t bytes) const = 0;
};

/// The devices that this build has, under the names that --device takes. Each one's source file adds it.
std::map<std::string, const Device*>& devices();

/// The median of 7 samples of the time of one call, after a warm-up.
double median_ms(const Device& device, const std::function<void()>& call);

}  // namespace bench
