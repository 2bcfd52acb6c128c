#pragma once

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <utility>

#include <tensorkit/backend/cpu/memory.hpp>
#include <tensorkit/backend/cpu/tasks.hpp>
#include <tensorkit/backend/cpu/tuning.hpp>
#include <tensorkit/backend/segmented_sum.hpp>

namespace tensorkit::detail::cpu {

/// A stable radix sort from the least significant digit. The result lies in `scratch`, which holds 2 * count entries.
/// The keys may be its second half.
[[gnu::noinline]] inline EntryList sort_entries(const EntryFormat& format, const std::int64_t* keys, std::int64_t count,
                                                SortEntry* scratch) {
  const std::int64_t widest = min(max(format.position_bits, tuning::min_digit_bits), tuning::max_digit_bits);
  const std::int64_t digit_bits = divide_up(format.key_bits, divide_up(format.key_bits, widest));
  const std::int64_t digits = std::int64_t{1} << digit_bits;
  const std::int64_t range = max(divide_up(count, tuning::max_sort_ranges), tuning::min_sort_range);
  const std::int64_t ranges = divide_up(count, range);
  Scratch table;
  auto* const places =
      reinterpret_cast<std::int64_t*>(table.take(ranges * digits * std::int64_t{sizeof(std::int64_t)}));
  SortEntry* from = scratch;
  SortEntry* to = scratch + count;
  for (std::int64_t low = 0; low < format.key_bits; low += digit_bits, std::swap(from, to)) {
    const auto digit_of = [shift = format.position_bits + low, digits](SortEntry entry) {
      return static_cast<std::int64_t>(entry >> shift) & (digits - 1);
    };
    for_each_task(ranges, count, [=](std::int64_t r) {
      std::int64_t* const counts = places + r * digits;
      std::memset(counts, 0, static_cast<std::size_t>(digits) * sizeof(std::int64_t));
      for (std::int64_t i = r * range, last = min(i + range, count); i < last; ++i) {
        if (low == 0) from[i] = format.pack(keys[i], i);
        ++counts[digit_of(from[i])];
      }
    });
    for (std::int64_t digit = 0, total = 0; digit < digits; ++digit) {
      for (std::int64_t r = 0; r < ranges; ++r) total += std::exchange(places[r * digits + digit], total);
    }
    for_each_task(ranges, count, [=](std::int64_t r) {
      std::int64_t* const next = places + r * digits;
      for (std::int64_t i = r * range, last = min(i + range, count); i < last; ++i)
        to[next[digit_of(from[i])]++] = from[i];
    });
  }
  return {format, from, count};
}

}  // namespace tensorkit::detail::cpu
