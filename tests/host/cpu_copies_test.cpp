// The CPU's loops move whole vectors, also where rows are shorter than one. Here tensors end at pages that may not be
// touched, and outputs are large enough to be written around the cache.

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <vector>

#include <sys/mman.h>
#include <unistd.h>

#include "support/testing.hpp"

namespace {

using std::int64_t;

/// A contiguous tensor that ends at an unreadable page, or else begins at one.
template <class T>
tk::Tensor<T> fenced(const tk::Shape& shape, bool at_end) {
  const auto page = static_cast<std::size_t>(sysconf(_SC_PAGESIZE));
  const std::size_t bytes = static_cast<std::size_t>(shape.numel()) * sizeof(T);
  const std::size_t usable = (bytes + page - 1) / page * page;
  auto* const block =
      static_cast<char*>(mmap(nullptr, usable + 2 * page, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
  REQUIRE(mprotect(block + page, usable, PROT_READ | PROT_WRITE) == 0);
  T* const data = reinterpret_cast<T*>(block + page + (at_end ? usable - bytes : 0));
  for (int64_t i = 0; i < shape.numel(); ++i) data[i] = static_cast<T>(i % 101);
  return tk::from_blob(data, shape, tk::Cpu{}, [=](T*) { munmap(block, usable + 2 * page); });
}

/// Assigns one matrix to another, and counts the elements that then differ.
template <class T>
int64_t wrong_after_copying(const tk::Tensor<T>& to, const tk::Tensor<T>& from) {
  to.assign(from);
  int64_t wrong = 0;
  for (int64_t i = 0; i < to.size(0); ++i) {
    for (int64_t j = 0; j < to.size(1); ++j) wrong += to(i, j) != from(i, j) ? 1 : 0;
  }
  return wrong;
}

template <class T>
void check_short_rows() {
  for (int64_t width = 2; width <= 18; ++width) {
    for (const int64_t height : {37, 9001}) {
      for (const bool at_end : {false, true}) {
        CAPTURE(sizeof(T), width, height, at_end);
        const auto tall = [&] { return fenced<T>({height, width}, at_end); };
        const auto wide = [&] { return fenced<T>({width, height}, at_end).transpose(0, 1); };
        int64_t wrong = wrong_after_copying(wide(), tall()) + wrong_after_copying(tall(), wide());
        wrong += wrong_after_copying(wide(), tall().flip(1)) + wrong_after_copying(tall().flip(0), wide());
        wrong += wrong_after_copying(tall(), tall().flip(0)) + wrong_after_copying(tall(), tall().flip(1));
        wrong += wrong_after_copying(tall(), fenced<T>({height, 1}, at_end).expand({height, width}));
        wrong += wrong_after_copying(tall(), fenced<T>({height, 2 * width - 1}, at_end).slice(1, 0, tk::end, 2));
        CHECK(wrong == 0);
      }
    }
  }
}

TEST_CASE("short rows are copied without touching their surroundings", "[cpu]") {
  check_short_rows<std::int8_t>();
  check_short_rows<std::int16_t>();
  check_short_rows<std::int32_t>();
  check_short_rows<int64_t>();
}

TEST_CASE("every other element of a padded row is fetched without passing its end", "[cpu]") {
  for (int64_t width = 40; width <= 72; ++width) {
    CAPTURE(width);
    const auto x = fenced<std::int8_t>({2 * width - 1}, true);
    testing::Values expected{0};
    for (int64_t i = 0; i < width; ++i) expected.push_back(static_cast<double>(2 * i % 101));
    testing::check_equal(tk::pad(x.slice(0, 0, tk::end, 2), {1, 0}), expected);
  }
}

TEST_CASE("large outputs are right at any alignment", "[cpu]") {
  constexpr int64_t rows = 1500, pitch = 3072;
  const auto source = fenced<std::int32_t>({rows, pitch}, true);
  const auto target = fenced<std::int32_t>({rows, pitch}, true);
  for (const int64_t margin : {0, 3, 16}) {
    CAPTURE(margin);
    std::fill_n(target.data(), target.numel(), -1);
    const auto inner = [&](const auto& x) { return x.narrow(1, margin, pitch - 2 * margin); };
    CHECK(wrong_after_copying(inner(target), inner(source)) == 0);
    CHECK(std::count(target.data(), target.data() + target.numel(), -1) == 2 * margin * rows);
  }
}

/// Computes rows that start at every offset within a cache line, and counts the wrong elements in and between them.
template <class T>
int64_t wrong_after_streaming(int64_t length) {
  constexpr int64_t gap = 3;
  const int64_t pitch = length + gap;
  const int64_t rows = (int64_t{33} << 20) / (length * int64_t{sizeof(T)});
  const auto target = fenced<T>({rows, pitch}, true);
  const auto columns = fenced<float>({length}, true);
  const auto limits = fenced<float>({rows, 1}, true);
  const auto position = tk::arange<int64_t>(length);
  target.narrow(1, gap, length).assign(tk::cast<T>(tk::where(position % 3 == 0, columns, limits)));
  int64_t wrong = 0;
  for (int64_t i = 0; i < rows; ++i) {
    for (int64_t j = -gap; j < length; ++j) {
      const int64_t at = i * pitch + gap + j;
      const int64_t expected = (j < 0 ? at : j % 3 == 0 ? j : i) % 101;
      wrong += static_cast<float>(target.data()[at]) != static_cast<float>(expected) ? 1 : 0;
    }
  }
  return wrong;
}

TEST_CASE("large results of formulas are right at any alignment", "[cpu]") {
  for (const int64_t length : {1030, 9000}) {
    CAPTURE(length);
    CHECK(wrong_after_streaming<tk::bfloat16>(length) == 0);
    CHECK(wrong_after_streaming<float>(length) == 0);
    CHECK(wrong_after_streaming<double>(length) == 0);
  }
}

TEST_CASE("long rows are reduced straight from memory, up to their ends", "[cpu]") {
  constexpr int64_t rows = 3, pitch = 1'500'007;
  const auto x = fenced<std::int32_t>({rows, pitch}, true);
  for (int64_t i = 0; i < x.numel(); ++i) x.data()[i] = static_cast<std::int32_t>(i * i % 1'000'003);
  for (const int64_t margin : {0, 5}) {
    CAPTURE(margin);
    testing::Values sums(rows);
    for (int64_t i = 0; i < x.numel(); ++i) {
      if (i % pitch >= margin) sums[static_cast<std::size_t>(i / pitch)] += x.data()[i];
    }
    const auto view = x.narrow(1, margin, pitch - margin);
    testing::check_equal(tk::sum(view, 1), sums);
    testing::check_equal(tk::sum(view), {sums[0] + sums[1] + sums[2]});
  }
}

}  // namespace
