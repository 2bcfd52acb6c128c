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
  InlineVector(int count, const T& value) { assign(count, value); }
  InlineVector(const InlineVector& other) { copy_from(other); }
  InlineVector& operator=(const InlineVector& other) {
    if (this != &other) copy_from(other);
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
    if (size_ == capacity_) reserve(2 * capacity_);
    new (static_cast<void*>(data_ + size_)) T(value);
    return size_++;
  }

  void truncate(int size) { size_ = size; }

  void assign(int count, T value) {
    size_ = 0;
    if (count > capacity_) reserve(count);
    for (T* at = data_; at != data_ + count; ++at) new (static_cast<void*>(at)) T(value);
    size_ = count;
  }

 private:
  static std::size_t bytes_of(int count) { return sizeof(T) * static_cast<std::size_t>(count); }

  void copy_from(const InlineVector& other) {
    size_ = 0;
    if (other.size_ > capacity_) reserve(other.size_);
    std::memcpy(static_cast<void*>(data_), static_cast<const void*>(other.data_), bytes_of(other.size_));
    size_ = other.size_;
  }

  [[gnu::noinline]] void reserve(int capacity) {
    void* larger = ::operator new(bytes_of(capacity));
    std::memcpy(larger, static_cast<const void*>(data_), bytes_of(size_));
    release();
    data_ = static_cast<T*>(larger);
    capacity_ = capacity;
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
