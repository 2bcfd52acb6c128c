#pragma once

// A whole back end, written outside the library with its public names only. It is plain and serial, and keeps count of
// what it is asked to do.

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <memory>
#include <new>
#include <string>

#include <tensorkit/tensorkit.hpp>

namespace testing {

struct Reference {
  int device = 0;

  bool operator==(const Reference&) const = default;
};

struct ReferenceCounts {
  int kernels = 0;
  std::size_t allocated_bytes = 0;
  std::size_t live_bytes = 0;
};

inline ReferenceCounts reference_counts;

class CountedStorage : public tensorkit::Storage {
 public:
  explicit CountedStorage(std::size_t bytes) : Storage(::operator new(bytes)), bytes_(bytes) {
    reference_counts.allocated_bytes += bytes;
    reference_counts.live_bytes += bytes;
  }

  ~CountedStorage() override {
    reference_counts.live_bytes -= bytes_;
    ::operator delete(data());
  }

 private:
  std::size_t bytes_;
};

/// The state of a result's values from `first` up to `last`. Halving the range keeps a long sum accurate.
template <class Stage>
auto fold(const tensorkit::StageView<Stage>& stage, std::int64_t result, std::int64_t first, std::int64_t last)
    -> decltype(stage.identity()) {
  if (last - first > 8) {
    const std::int64_t middle = first + (last - first) / 2;
    return stage.combine(fold(stage, result, first, middle), fold(stage, result, middle, last));
  }
  auto state = stage.identity();
  for (std::int64_t i = first; i < last; ++i) state = stage.accumulate(state, stage.value(result, i), i);
  return state;
}

}  // namespace testing

template <>
struct tensorkit::backend_traits<testing::Reference> {
  using Reference = testing::Reference;

  static std::string name(const Reference& place) { return "reference:" + std::to_string(place.device); }

  static std::shared_ptr<Storage> allocate(const Reference& /*place*/, std::size_t bytes) {
    return std::make_shared<testing::CountedStorage>(bytes);
  }

  static void upload(const Reference& /*place*/, void* to, const void* from, std::size_t bytes) {
    std::memcpy(to, from, bytes);
  }

  static void download(const Reference& /*place*/, void* to, const void* from, std::size_t bytes) {
    std::memcpy(to, from, bytes);
  }

  static void synchronize(const Reference& /*place*/) {}

  template <class... Stages>
  static void run(const Reference& /*place*/, const Kernel<Stages...>& kernel) {
    ++testing::reference_counts.kernels;
    kernel.visit([]<class Stage>(const StageView<Stage>& stage) {
      for (std::int64_t result = 0; result < stage.results(); ++result) {
        if constexpr (StageView<Stage>::reduces) {
          stage.store(result, stage.finish(testing::fold(stage, result, 0, stage.length())));
        } else {
          stage.store(result, stage.value(result));
        }
      }
    });
  }
};
