#pragma once

// What a back end is. docs/extending.md describes each member.

#include <concepts>
#include <cstddef>
#include <memory>
#include <string>
#include <type_traits>

#include <tensorkit/core/write_log.hpp>

namespace tensorkit {

/// Owns a block of a back end's memory, and frees it when destroyed.
class Storage {
 public:
  explicit Storage(void* data) : data_(data) {}
  Storage(const Storage&) = delete;
  Storage& operator=(const Storage&) = delete;
  virtual ~Storage() = default;

  void* data() const { return data_; }

  /// Called before work that uses the memory is queued, so that an asynchronous back end can free it after that work.
  virtual void note_use() const {}

  /// Called for memory that is written, after any checks that its values depend on have been queued. An asynchronous
  /// back end can then report a failed check to whoever reads it.
  virtual void note_result() const {}

 private:
  friend detail::WriteLog& write_log_of(const Storage& storage) { return storage.writes_; }

  void* data_;
  mutable detail::WriteLog writes_;
};

/// What running a pass takes, for `explain`.
struct PassCost {
  int kernels = 1;
  /// Allocated by the back end itself, as for the partial results of a split reduction.
  std::size_t temporary_bytes = 0;
  std::string strategy;
};

/// Specialise this to make B a back end.
template <class B>
struct backend_traits;

/// The host's cores.
struct Cpu {
  /// Page-locked memory, which `copy` moves to and from a GPU asynchronously. Without a GPU it is ordinary memory.
  bool pinned = false;

  bool operator==(const Cpu&) const = default;
};

namespace detail {

/// Set by the CUDA back end, so that files compiled by a host compiler reach it when it is linked in.
struct CudaHooks {
  int (*device_count)() = nullptr;
  std::shared_ptr<Storage> (*allocate_pinned)(std::size_t bytes) = nullptr;
  std::shared_ptr<Storage> (*borrow_pinned)(std::shared_ptr<Storage> owner) = nullptr;
};

inline CudaHooks cuda_hooks;

}  // namespace detail

/// An NVIDIA GPU. Any file may hold its tensors and take views of them; making and evaluating them takes nvcc.
struct Cuda {
  int device = 0;

  /// 0 without a driver, or when no part of the program was compiled by nvcc.
  static int device_count() { return detail::cuda_hooks.device_count ? detail::cuda_hooks.device_count() : 0; }

  bool operator==(const Cuda&) const = default;
};

/// A small value that names a place to compute, and has a specialisation of `backend_traits`.
template <class B>
concept Backend = std::regular<B> && requires(const B& backend, std::size_t bytes, void* to, const void* from) {
  { backend_traits<B>::name(backend) } -> std::convertible_to<std::string>;
  { backend_traits<B>::allocate(backend, bytes) } -> std::convertible_to<std::shared_ptr<Storage>>;
  backend_traits<B>::upload(backend, to, from, bytes);
  backend_traits<B>::download(backend, to, from, bytes);
  backend_traits<B>::synchronize(backend);
};

/// Waits for this thread's work on `backend`, and throws any error that it met.
template <Backend B>
void synchronize(const B& backend) {
  backend_traits<B>::synchronize(backend);
}

/// Throws any error that finished work has met, without waiting for the rest.
template <Backend B>
void check_errors(const B& backend) {
  if constexpr (requires { backend_traits<B>::check_errors(backend); }) backend_traits<B>::check_errors(backend);
}

namespace detail {

/// Storage for memory that is not the back end's own, which lets go of `owner` only after the work queued on it.
template <class B>
std::shared_ptr<Storage> borrowed(const B& backend, const std::shared_ptr<Storage>& owner) {
  if constexpr (requires { backend_traits<B>::borrow(backend, owner); }) {
    return backend_traits<B>::borrow(backend, owner);
  } else if constexpr (std::is_same_v<B, Cpu>) {
    return backend.pinned && cuda_hooks.borrow_pinned ? cuda_hooks.borrow_pinned(owner) : owner;
  } else {
    return owner;
  }
}

/// Where results computed from tensors on `backend` live. Pinning is a trait of one allocation, and is not inherited.
template <class B>
B place_of_results(const B& backend) {
  return std::is_same_v<B, Cpu> ? B{} : backend;
}

}  // namespace detail
}  // namespace tensorkit
