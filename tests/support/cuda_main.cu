#include <cstdio>
#include <cstdlib>

#include <catch2/catch_session.hpp>

#include <tensorkit/tensorkit.hpp>

int main(int argc, char** argv) {
  constexpr int skipped = 77;  // SKIP_RETURN_CODE in tests/CMakeLists.txt
  if (tensorkit::Cuda::device_count() == 0) {
    std::puts("There is no CUDA device, so no test was run.");
    return skipped;
  }
  // Catch2 returns the number of failures, which could be mistaken for `skipped`.
  return Catch::Session().run(argc, argv) == 0 ? EXIT_SUCCESS : EXIT_FAILURE;
}
