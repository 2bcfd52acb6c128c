#pragma once

// Sorting, selecting and searching on the CPU. Each element becomes an unsigned key that is paired with its index. All
// pairs are then distinct, which makes any algorithm stable.
//
// If a pair fits in 64 bits, long rows are sorted by radix. Otherwise threads sort pieces of rows with the standard
// library, and then merge the pieces pairwise. For top-k, each piece keeps only its best k entries.

#include <algorithm>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <limits>
#include <memory>
#include <utility>

#include <tensorkit/backend/cpu/cpu.hpp>
#include <tensorkit/backend/cpu/sort_entries.hpp>
#include <tensorkit/backend/cpu/tasks.hpp>
#include <tensorkit/backend/cpu/tuning.hpp>
#include <tensorkit/backend/dense.hpp>
#include <tensorkit/backend/search.hpp>
#include <tensorkit/core/backend.hpp>
#include <tensorkit/core/shape.hpp>
#include <tensorkit/core/view_map.hpp>

namespace tensorkit::detail {
namespace cpu {

template <class Bits>
class Ranker {
  using int64_t = std::int64_t;

 public:
  /// Prepares to rank `rows` rows of `job`, from `first_row` on.
  Ranker(const Ranking<Bits>& job, int64_t first_row, int64_t rows)
      : job_(job), first_row_(first_row), rows_(rows), storage_(allocate()) {}

  void run() {
    if (!sorted_by_radix()) sort_by_comparison();
  }

 private:
  using Entry = std::pair<Bits, int64_t>;
  static_assert(sizeof(Entry) == 2 * sizeof(SortEntry));

  bool sorted_by_radix() const {
    const int64_t length = job_.length;
    if (job_.count < max(tuning::min_radix_sorted, length / 8)) return false;
    Bits least = std::numeric_limits<Bits>::max();
    Bits greatest = 0;
    // Wide keys often differ in few bits, and the first rows soon show if they do not.
    const int position_bits = static_cast<int>(std::bit_width(static_cast<std::uint64_t>(length - 1)));
    if constexpr (sizeof(Bits) < 8) std::swap(least, greatest);
    for (int64_t i = 0; sizeof(Bits) == 8 && i < rows_ * length; ++i) {
      least = std::min(least, job_.order.key_of(element(0, i)));
      greatest = std::max(greatest, job_.order.key_of(element(0, i)));
      if (std::uint64_t{greatest} - least >= std::uint64_t{1} << (64 - position_bits)) return false;
    }
    const EntryFormat format{position_bits, static_cast<int>(std::bit_width((std::uint64_t{greatest} - least) | 1U)),
                             end};
    if (format.position_bits + format.key_bits > 64) return false;
    // Either the rows or the work on one row is shared among threads.
    for_each_task(rows_, length / tuning::min_sort_range < rows_ ? rows_ * length : 0, [&](int64_t row) {
      auto* const scratch = static_cast<SortEntry*>(storage_->data()) + 2 * row * length;
      for_each_index(
          length, [&](int64_t i) { scratch[length + i] = std::uint64_t{job_.order.key_of(element(row, i))} - least; });
      const EntryList list = sort_entries(format, reinterpret_cast<const int64_t*>(scratch + length), length, scratch);
      for_each_index(job_.count, [&](int64_t i) {
        store(row, i, static_cast<Bits>(static_cast<Bits>(list.key_at(i)) + least), format.position(list.entries[i]));
      });
    });
    return true;
  }

  void store(int64_t row, int64_t rank, Bits key, int64_t index) const {
    const int64_t place = (first_row_ + row) * job_.count + rank;
    const Bits bits = job_.order.bits_of(key, elements_of(row) + index);
    std::memcpy(job_.values + place, &bits, sizeof(Bits));
    job_.indices[place] = index;
  }

  void sort_by_comparison() const {
    const int64_t wanted = job_.first + job_.count;
    const int64_t elements = rows_ * job_.length;
    // A single rank in the middle of a row takes one quickselect over the whole row, which is faster than sorting half
    // of it.
    int64_t piece = job_.first > 0 ? job_.length : tuning::sort_piece_elements;
    for_each_piece(piece, [&](int64_t row, int64_t begin, int64_t size) {
      if (job_.first == 0 && wanted <= size / tuning::min_heap_selectivity) return select_by_heap(row, begin, size);
      Entry* const entries = entries_of(row) + begin;
      for (int64_t i = 0; i < size; ++i) entries[i] = {job_.order.key_of(element(row, begin + i)), begin + i};
      if (wanted < size || job_.first > 0) std::nth_element(entries, entries + wanted - 1, entries + size);
      if (job_.first == 0) std::sort(entries, entries + min(wanted, size));
    });
    for (; piece < job_.length; piece *= 2) {
      for_each_piece(2 * piece, [&](int64_t row, int64_t begin, int64_t size) {
        if (size <= piece) return;
        Entry* const left = entries_of(row) + begin;
        Entry* const right = left + min(wanted, piece);
        const int64_t more = min(wanted, size - piece);
        if (wanted < piece) std::copy_n(left + piece, more, right);
        std::inplace_merge(left, right, right + more);
      });
    }
    for_each_task(rows_, elements, [&](int64_t row) {
      for (int64_t i = 0; i < job_.count; ++i) {
        const auto [key, index] = entries_of(row)[job_.first + i];
        store(row, i, key, index);
      }
    });
  }

  /// Leaves the best entries of a piece in order at its start. Most elements take only a comparison with the worst.
  void select_by_heap(int64_t row, int64_t begin, int64_t size) const {
    const Ordering<Bits> order = job_.order;
    Entry* const heap = entries_of(row) + begin;
    Entry* const stop = heap + job_.count;
    for (int64_t i = 0; i < job_.count; ++i) heap[i] = {order.key_of(element(row, begin + i)), begin + i};
    std::make_heap(heap, stop);
    for (int64_t i = begin + job_.count; i < begin + size; ++i) {
      const Bits key = order.key_of(element(row, i));
      if (key >= heap->first) continue;
      std::pop_heap(heap, stop);
      stop[-1] = {key, i};
      std::push_heap(heap, stop);
    }
    std::sort_heap(heap, stop);
  }

  std::shared_ptr<Storage> allocate() const {
    return backend_traits<Cpu>::allocate({}, static_cast<std::size_t>(rows_ * job_.length) * sizeof(Entry));
  }

  Entry* entries_of(int64_t row) const { return static_cast<Entry*>(storage_->data()) + row * job_.length; }
  const Bits* elements_of(int64_t row) const { return job_.elements + (first_row_ + row) * job_.length; }

  Bits element(int64_t row, int64_t index) const {
    Bits bits = 0;
    std::memcpy(&bits, elements_of(row) + index, sizeof(Bits));
    return bits;
  }

  template <class Task>
  void for_each_piece(int64_t piece, const Task& task) const {
    const int64_t pieces = divide_up(job_.length, piece);
    for_each_task(rows_ * pieces, rows_ * job_.length, [&](int64_t t) {
      const int64_t begin = t % pieces * piece;
      task(t / pieces, begin, min(piece, job_.length - begin));
    });
  }

  const Ranking<Bits>& job_;
  int64_t first_row_;
  int64_t rows_;
  std::shared_ptr<Storage> storage_;
};

}  // namespace cpu

/// The entry point. It takes the rows in batches, to bound the memory for keys and indices.
template <class Bits>
void rank_dense(const Cpu& /*cpu*/, const Ranking<Bits>& job) {
  const std::int64_t batch = max(cpu::tuning::sort_batch_elements / job.length, 1);
  for (std::int64_t row = 0; row < job.rows; row += batch) cpu::Ranker(job, row, min(batch, job.rows - row)).run();
}

template <class T, class Answer>
void search_dense(const Cpu& /*cpu*/, const Searching<T, Answer>& job) {
  constexpr int together = cpu::tuning::searches_together;
  const std::int64_t groups = job.template groups_in_row<together>();
  const std::int64_t steps = static_cast<int>(std::bit_width(static_cast<std::uint64_t>(job.length)));
  cpu::for_each_task(job.rows * groups, job.rows * job.count * steps,
                     [=](std::int64_t task) { job.template answer_group<together>(task / groups, task % groups); });
}

}  // namespace tensorkit::detail
