#pragma once

#include <cstddef>
#include <cstring>
#include <new>
#include <type_traits>

namespace tensorkit::detail {

/// A vector of trivially copyable values that touches the heap only beyond N of them, so that small evaluations
/// allocate nothing.
template <class T, int N>
class InlineVector {
  static_assert(std::is_trivially_copyable_v<T>);

 public:
  InlineVector() {}  // NOLINT(modernize-use-equals-default): `{}` must not zero the storage
  InlineVector(int count, const T& value) {
    while (size_ < count) push_back(value);
  }
  InlineVector(const InlineVector& other) { append(other); }
  InlineVector& operator=(const InlineVector& other) {
    if (this != &other) {
      size_ = 0;
      append(other);
    }
    return *this;
  }
  ~InlineVector() { release(); }

  int size() const { return size_; }
  bool empty() const { return size_ == 0; }
  T* begin() { return data_; }
  T* end() { return data_ + size_; }
  const T* begin() const { return data_; }
  const T* end() const { return data_ + size_; }
  T& operator[](int i) { return data_[i]; }
  const T& operator[](int i) const { return data_[i]; }
  T& back() { return data_[size_ - 1]; }

  /// Returns the new value's index.
  int push_back(T value) {
    if (size_ == capacity_) grow();
    new (static_cast<void*>(data_ + size_)) T(value);
    return size_++;
  }

  void truncate(int size) { size_ = size; }

 private:
  void append(const InlineVector& other) {
    for (const T& value : other) push_back(value);
  }

  [[gnu::noinline]] void grow() {
    const std::size_t bytes = sizeof(T) * static_cast<std::size_t>(capacity_);
    void* larger = ::operator new(2 * bytes);
    std::memcpy(larger, static_cast<const void*>(data_), bytes);
    release();
    data_ = static_cast<T*>(larger);
    capacity_ *= 2;
  }

  void release() {
    if (capacity_ > N) ::operator delete(static_cast<void*>(data_));
  }

  alignas(T) std::byte storage_[sizeof(T) * N];
  T* data_ = reinterpret_cast<T*>(storage_);
  int size_ = 0;
  int capacity_ = N;
};

}  // namespace tensorkit::detail
