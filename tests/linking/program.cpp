// One program of several shared libraries, and of files from two compilers.

#include <vector>

#include <catch2/catch_test_macros.hpp>

#include "linking/libraries.hpp"
#include "support/thrown.hpp"

namespace {

namespace tk = tensorkit;
using Floats = std::vector<float>;

tk::Tensor<float> rows() { return tk::tensor<float>({{1, 2, 6}, {4, 4, 7}}); }
Floats centred_rows() { return {-2, -1, 3, -1, -1, 2}; }

TEST_CASE("tensors, expressions and exceptions cross between shared libraries") {
  const auto x = rows();
  for (const linking::Library* maker : {&default_library, &hidden_library}) {
    CAPTURE(maker == &hidden_library);
    CHECK(maker->centred(x).to_vector() == centred_rows());
    CHECK(maker->gradient(x).to_vector() == Floats{1, 2, 1, 1, 2, 1});
    CHECK(maker->evaluate(linking::centred(x)).to_vector() == centred_rows());
    CHECK_THROWS_AS(maker->centred({}), tk::ValueError);
    for (const linking::Library* user : {&default_library, &hidden_library}) {
      CHECK(user->evaluate(maker->centred(x)).to_vector() == centred_rows());
      CHECK((maker->centred(x) + user->centred(x)).to_vector() == Floats{-4, -2, 6, -2, -2, 4});
      CHECK((maker->gradient(x) + user->gradient(x)).to_vector() == Floats{2, 4, 2, 2, 4, 2});
    }
  }
}

#if defined(WITH_CUDA)
TEST_CASE("files from nvcc and from the C++ compiler work together, with a GPU or without") {
  const auto x = rows();
  const auto devices = {&linked_device, &default_device, &hidden_device};
  for (const linking::Device* device : devices) {
    CAPTURE(device == &default_device, device == &hidden_device);
    if (tk::Cuda::device_count() > 0) {
      CHECK(device->to_cpu(device->to_gpu(x)[1]).to_vector() == Floats{4, 4, 7});
      const Floats scanned = device == &linked_device ? Floats{-2, -3, 0, -1, -2, 0} : Floats{2, 2, -6, 1, 1, -2};
      for (const linking::Device* other : devices) {
        CHECK(other->to_cpu(device->scan_centred(other->to_gpu(x))).to_vector() == scanned);
      }
    } else {
      testing::check_thrown([&] { device->to_gpu(x); },
                            "DeviceError: cuda: there is no device 0: the driver, if there is one, reports 0");
    }
    const auto pinned = x.to(tk::Cpu{.pinned = true});
    CHECK(device->evaluate(linking::centred(pinned)).to_vector() == centred_rows());
  }
}

TEST_CASE("a stream guard reaches into a library that hides its symbols, and out of it") {
  CHECK(linked_device.guards(hidden_device));
  CHECK(hidden_device.guards(linked_device));
}
#endif

}  // namespace
