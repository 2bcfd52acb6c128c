// The library as a guest in a process: what it does to the heap, and to a fork.

#include <cstddef>
#include <cstdint>
#include <cstdlib>
#include <cstring>
#include <fstream>
#include <new>
#include <vector>

#include <sys/resource.h>
#include <unistd.h>

#include "support/child.hpp"
#include "support/testing.hpp"

namespace process_test {
thread_local std::int64_t allocations = 0;
}  // namespace process_test

[[gnu::noinline]] void* operator new(std::size_t bytes) {
  ++process_test::allocations;
  if (void* const memory = std::malloc(bytes == 0 ? 1 : bytes)) return memory;
  throw std::bad_alloc();
}
[[gnu::noinline]] void operator delete(void* memory) noexcept { std::free(memory); }
[[gnu::noinline]] void operator delete(void* memory, std::size_t /*bytes*/) noexcept { std::free(memory); }

namespace process_test {

using testing::status_of_child;

tk::Tensor<float> touched(std::int64_t elements) {
  const auto x = tk::empty<float>({elements});
  std::memset(x.data(), 1, static_cast<std::size_t>(elements) * sizeof(float));
  return x;
}

std::int64_t resident_bytes() {
  std::int64_t pages = 0;
  std::ifstream("/proc/self/statm") >> pages >> pages;
  return pages * sysconf(_SC_PAGESIZE);
}

std::int64_t page_faults() {
  rusage usage{};
  getrusage(RUSAGE_SELF, &usage);
  return usage.ru_minflt;
}

TEST_CASE("small results that are kept do not hold on to the memory of large temporaries", "[process]") {
  for (const std::int64_t growth : {0, 100}) {
    std::vector<tk::Tensor<float>> kept;
    const std::int64_t before = resident_bytes();
    for (int step = 0; step < 1000; ++step) {
      const auto a = touched(500'000 + growth * step), b = touched(500'000 + growth * step);
      kept.push_back(touched(1));  // NOLINT(performance-inefficient-vector-operation): as a user's loop would
    }
    CHECK(resident_bytes() - before < 30'000'000);
  }
}

TEST_CASE("the temporaries of a loop take page faults only at first", "[process]") {
  std::int64_t before = 0;
  for (int step = 0; step < 110; ++step) {
    if (step == 10) before = page_faults();
    const auto a = touched(500'000), b = touched(500'000), c = touched(100'000);
  }
  CHECK(page_faults() - before < 1000);
}

TEST_CASE("the large temporaries of a repeated evaluation take page faults only at first", "[process]") {
  const auto x = touched(16'000'000);
  const auto out = touched(1);
  const auto sums = tk::sum(x.view({-1, 1}), 1);
  const auto e = tk::sum(sums * sums.flip(0));
  REQUIRE(tk::explain(e).temporary_bytes >= 64'000'000);
  out.assign(e);
  const std::int64_t before = page_faults();
  for (int step = 0; step < 5; ++step) out.assign(e);
  // Even in huge pages, each new block would take 30 faults.
  CHECK(page_faults() - before < 100);
}

TEST_CASE("a small evaluation that is repeated touches no heap, and follows its inputs", "[process]") {
  const auto x = testing::make<float>({1, 2, 3, 5, 6, 7}, {2, 3});
  const tk::Tensor<float> outs[] = {tk::empty_like(x), tk::empty_like(x)};
  for (int step = 0; step < 6; ++step) {
    const std::int64_t before = allocations;
    outs[step % 2].assign(x * (step + 2) - tk::amax(x, 1, tk::keepdim).flip(0));
    const std::int64_t made = allocations - before;
    CHECK((step == 0 ? made > 0 : step == 1 || made == 0));
    const double k = step + 2;
    testing::check_equal(outs[step % 2], {k - 7, 2 * k - 7, 3 * k - 7, 5 * k - 3, 6 * k - 3, 7 * k - 3});
  }
}

TEST_CASE("memory of any size is aligned to a cache line", "[process]") {
  for (std::int64_t elements = 0; elements < 5'000'000; elements = 3 * elements + 1) {
    CHECK(reinterpret_cast<std::uintptr_t>(touched(elements).data()) % 64 == 0);
  }
}

TEST_CASE("threaded ops work on both sides of a fork", "[process]") {
  const auto x = testing::make<float>(testing::Values(1 << 18, 2), {1 << 18});
  const auto pass_works = [&] { return tk::sum(x).item() == 1 << 19; };
  const auto tasks_work = [] {
    std::vector<int> done(8);
    tk::detail::cpu::for_each_task(8, 1 << 18, [&](std::int64_t t) { done[static_cast<std::size_t>(t)] = 1; });
    return done == std::vector<int>(8, 1);
  };
  CHECK(pass_works());
  CHECK(status_of_child([&] { return pass_works() && status_of_child(tasks_work) == 0; }) == 0);
  CHECK(tasks_work());
  CHECK(status_of_child(pass_works) == 0);
}

}  // namespace process_test
