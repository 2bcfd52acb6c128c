#include <cstdio>
#include <cstdlib>

#include <catch2/catch_session.hpp>

#include "support/testing.hpp"

int main(int argc, char** argv) {
  if (tensorkit::Cuda::device_count() == 0) {
    std::puts("There is no CUDA device, so no test was run.");
    return testing::skipped;
  }
  // Catch2 returns the number of failures, which could be mistaken for `skipped`.
  return Catch::Session().run(argc, argv) == 0 ? EXIT_SUCCESS : EXIT_FAILURE;
}
