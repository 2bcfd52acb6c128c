#pragma once

#include <cstdint>

namespace tensorkit::detail {

/// A set of the integers below N.
template <int N>
class BitSet {
 public:
  bool contains(int member) const { return (words_[member / 64] & bit(member)) != 0; }
  void insert(int member) { words_[member / 64] |= bit(member); }
  void erase(int member) { words_[member / 64] &= ~bit(member); }

 private:
  static std::uint64_t bit(int member) { return std::uint64_t{1} << (member % 64); }

  std::uint64_t words_[(N + 63) / 64] = {};
};

}  // namespace tensorkit::detail
