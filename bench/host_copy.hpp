#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <cstdio>
#include <limits>
#include <memory>
#include <stdexcept>
#include <type_traits>
#include <vector>

#include "device.hpp"

namespace bench {

/// A contiguous tensor's values, as doubles on the host. Pages are fetched when they are first read, so that checking
/// a sample of a result does not move gigabytes.
template <class T>
class HostCopy {
 public:
  HostCopy(const Device& device, const T* memory, std::int64_t count)
      : device_(&device),
        memory_(memory),
        count_(static_cast<std::size_t>(count)),
        values_(std::make_unique_for_overwrite<T[]>(count_)),
        fetched_(count_ / page_size + 1) {}

  /// Fetches everything, after which several threads may read at once.
  HostCopy whole() && {
    device_->copy_to_host(values_.get(), memory_, count_ * sizeof(T));
    std::ranges::fill(fetched_, 1);
    return std::move(*this);
  }

  /// The value at a row-major position.
  double operator[](std::int64_t position) const {
    const auto index = static_cast<std::size_t>(position);
    if (index >= count_) throw std::out_of_range("the reference reads outside a tensor");
    if (fetched_[index / page_size] == 0) fetch(index / page_size);
    return static_cast<double>(values_[index]);
  }

  /// Throws unless the value is `expected`, give or take one rounding to T and a few roundings, in the type that T
  /// computes in, of terms as large as `scale`.
  void expect(std::int64_t position, double expected, double scale = 0) const {
    double allowed = 0;
    if constexpr (!std::is_integral_v<T>) {
      using Limits = std::numeric_limits<T>;
      using ComputeLimits = std::numeric_limits<std::conditional_t<std::is_same_v<T, double>, double, float>>;
      allowed = static_cast<double>(Limits::epsilon()) * std::abs(expected) +
                static_cast<double>(Limits::denorm_min()) + 32 * static_cast<double>(ComputeLimits::epsilon()) * scale;
    }
    const double actual = (*this)[position];
    if (std::isfinite(expected) && std::abs(actual - expected) <= allowed) return;
    char message[128];
    std::snprintf(message, sizeof(message), "element %lld is %.9g, but should be within %.2g of %.9g",
                  static_cast<long long>(position), actual, allowed, expected);
    throw std::runtime_error(message);
  }

 private:
  static constexpr std::size_t page_size = 4096;

  void fetch(std::size_t page) const {
    const std::size_t start = page * page_size;
    const std::size_t stop = std::min(start + page_size, count_);
    device_->copy_to_host(values_.get() + start, memory_ + start, (stop - start) * sizeof(T));
    fetched_[page] = 1;
  }

  const Device* device_;
  const T* memory_;
  std::size_t count_;
  std::unique_ptr<T[]> values_;
  mutable std::vector<char> fetched_;
};

}  // namespace bench
