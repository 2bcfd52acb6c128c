#pragma once

// Sorting, top-k and k-th value on the CPU, as a parallel merge sort over the standard library's algorithms. Each
// element becomes an unsigned key that is paired with its index. All pairs are then distinct, which makes any algorithm
// stable.
//
// Threads sort pieces of rows, and then merge the pieces pairwise. For top-k, each piece keeps only its best k entries.

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <memory>
#include <utility>

#include <tensorkit/backend/cpu/cpu.hpp>
#include <tensorkit/backend/cpu/tasks.hpp>
#include <tensorkit/backend/cpu/tuning.hpp>
#include <tensorkit/backend/dense.hpp>
#include <tensorkit/core/backend.hpp>
#include <tensorkit/core/shape.hpp>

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
    const int64_t wanted = job_.first + job_.count;
    const int64_t elements = rows_ * job_.length;
    // A single rank in the middle of a row takes one quickselect over the whole row, which is faster than sorting half
    // of it.
    int64_t piece = job_.first > 0 ? job_.length : tuning::sort_piece_elements;
    for_each_piece(piece, [&](int64_t row, int64_t begin, int64_t size) {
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
        const int64_t place = (first_row_ + row) * job_.count + i;
        const Bits bits = job_.order.bits_of(key, elements_of(row) + index);
        std::memcpy(job_.values + place, &bits, sizeof(Bits));
        job_.indices[place] = index;
      }
    });
  }

 private:
  using Entry = std::pair<Bits, int64_t>;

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

}  // namespace tensorkit::detail
