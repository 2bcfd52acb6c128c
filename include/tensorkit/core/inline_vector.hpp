#pragma once

#include <cstddef>
#include <cstring>
#include <new>
#include <type_traits>

namespace tensorkit::detail {

/// The part of an InlineVector that does not depend on its type, and so is compiled only once.
class InlineVectorBase {
 public:
  InlineVectorBase(const InlineVectorBase&) = delete;
  InlineVectorBase& operator=(const InlineVectorBase&) = delete;

  int size() const { return size_; }
  bool empty() const { return size_ == 0; }
  void truncate(int size) { size_ = size; }

 protected:
  InlineVectorBase(void* storage, int capacity) : data_(storage), capacity_(capacity) {}
  [[gnu::noinline]] ~InlineVectorBase() {
    if (is_on_heap_) ::operator delete(data_);
  }

  /// Makes room for at least `count` values of `bytes` each.
  [[gnu::noinline]] void grow(int count, std::size_t bytes) {
    const int capacity = count > 2 * capacity_ ? count : 2 * capacity_;
    void* const larger = ::operator new(bytes* static_cast<std::size_t>(capacity));
    std::memcpy(larger, data_, bytes * static_cast<std::size_t>(size_));
    if (is_on_heap_) ::operator delete(data_);
    data_ = larger;
    capacity_ = capacity;
    is_on_heap_ = true;
  }

  [[gnu::noinline]] void copy_from(const InlineVectorBase& other, std::size_t bytes) {
    size_ = 0;
    if (other.size_ > capacity_) grow(other.size_, bytes);
    std::memcpy(data_, other.data_, bytes * static_cast<std::size_t>(other.size_));
    size_ = other.size_;
  }

  void* data_;
  int size_ = 0;
  int capacity_;

 private:
  bool is_on_heap_ = false;
};

/// A vector of trivially copyable values that touches the heap only beyond N of them, so that small evaluations
/// allocate nothing. It also takes far less time to compile than a std::vector, which every program would pay for.
template <class T, int N>
class InlineVector : public InlineVectorBase {
  static_assert(std::is_trivially_copyable_v<T>);

 public:
  InlineVector() : InlineVectorBase(storage_, N) {}
  InlineVector(int count, const T& value) : InlineVector() { assign(count, value); }
  InlineVector(const InlineVector& other) : InlineVector() { copy_from(other, sizeof(T)); }
  InlineVector& operator=(const InlineVector& other) {
    if (this != &other) copy_from(other, sizeof(T));
    return *this;
  }
  ~InlineVector() = default;

  T* begin() { return static_cast<T*>(data_); }
  T* end() { return begin() + size_; }
  const T* begin() const { return static_cast<const T*>(data_); }
  const T* end() const { return begin() + size_; }
  T& operator[](int i) { return begin()[i]; }
  const T& operator[](int i) const { return begin()[i]; }
  T& back() { return begin()[size_ - 1]; }

  /// Returns the new value's index.
  int push_back(T value) {
    new (static_cast<void*>(extend(1))) T(value);
    return size_ - 1;
  }

  T pop_back() { return begin()[--size_]; }

  /// Adds `count` values that the caller must set, and returns the first.
  T* extend(int count) {
    if (size_ + count > capacity_) grow(size_ + count, sizeof(T));
    size_ += count;
    return end() - count;
  }

  /// The values must not be this vector's own.
  void append(const T* first, const T* last) {
    const auto count = static_cast<int>(last - first);
    const std::size_t bytes = sizeof(T) * static_cast<std::size_t>(count);
    if (count > 0) std::memcpy(static_cast<void*>(extend(count)), static_cast<const void*>(first), bytes);
  }

  bool operator==(const InlineVector& other) const {
    bool same = size_ == other.size_;
    for (int i = 0; same && i < size_; ++i) same = begin()[i] == other[i];
    return same;
  }

  [[gnu::noinline]] void assign(int count, T value) {
    if (count > capacity_) grow(count, sizeof(T));
    size_ = count;
    for (T* at = begin(); at != end(); ++at) new (static_cast<void*>(at)) T(value);
  }

 private:
  alignas(T) std::byte storage_[sizeof(T) * N];
};

}  // namespace tensorkit::detail
