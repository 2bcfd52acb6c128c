#pragma once

// Moving values between back ends, and to the host.

#include <cstddef>
#include <type_traits>
#include <vector>

#include <tensorkit/backend/cpu/cpu.hpp>
#include <tensorkit/core/backend.hpp>
#include <tensorkit/core/error.hpp>
#include <tensorkit/tensor/evaluate.hpp>
#include <tensorkit/tensor/tensor.hpp>

namespace tensorkit {
namespace detail {

template <class T, class B>
std::size_t bytes_of(const Tensor<T, B>& tensor) {
  return static_cast<std::size_t>(tensor.numel()) * sizeof(T);
}

/// The first element, for work that is about to be queued without a plan. That work may write it unless T is const.
template <class T, class B>
T* used(const Tensor<T, B>& tensor) {
  Internals::storage(tensor)->note_use();
  if constexpr (!std::is_const_v<T>) Internals::storage(tensor)->note_result();
  return Internals::data(tensor);
}

/// As bits, so that all types of one size share a kernel.
template <class T, class B>
Tensor<std::remove_const_t<T>, B> contiguous_copy(const char* op, const Tensor<T, B>& tensor) {
  require_defined(op, tensor);
  auto result = empty<std::remove_const_t<T>>(tensor.shape(), place_of_results(tensor.backend()));
  copy_bits(op, tensor.backend(), tensor.shape(), {access_of(op, tensor), Internals::storage(tensor)},
            access_of(op, result), copier_of<T, B>);
  return result;
}

/// A contiguous tensor of T with the values of `e`, which is `e` itself if possible, for use on the current stream.
template <class T, class E>
Tensor<const T, typename E::backend_type> dense(const char* op, const E& e) {
  if constexpr (is_tensor<E> && std::is_same_v<T, typename E::value_type>) {
    if (!e.defined()) fail<ValueError>(op, "the tensor is not defined");
    if (!e.is_contiguous()) return contiguous_copy(op, e);
    Internals::storage(e)->note_use();  // now, so that the outputs of `used` depend on its checks in any order
    return e;
  } else {
    return evaluate_as<T, typename E::backend_type>(e);
  }
}

template <class E>
std::vector<typename E::value_type> read_values(const E& e) {
  using T = typename E::value_type;
  using Traits = backend_traits<typename E::backend_type>;
  const auto source = dense<T>("to_vector", e);
  // vector<bool> has no bytes to copy into.
  std::vector<std::conditional_t<std::is_same_v<T, bool>, char, T>> values(static_cast<std::size_t>(source.numel()));
  if (!values.empty()) Traits::download(source.backend(), values.data(), Internals::data(source), bytes_of(source));
  Traits::synchronize(source.backend());
  if constexpr (std::is_same_v<T, bool>) {
    return std::vector<bool>(values.begin(), values.end());
  } else {
    return values;
  }
}

/// Queues a copy between `backend` and `host`, which is one of its two ends. False unless `host` is pinned.
template <class B, class T>
bool copied_async(const B& backend, void* to, const void* from, const Tensor<T>& host) {
  const Storage& storage = *Internals::storage(host);
  if constexpr (requires { backend_traits<B>::copy_async(backend, to, from, bytes_of(host), storage); }) {
    if (host.backend().pinned) backend_traits<B>::copy_async(backend, to, from, bytes_of(host), storage);
    return host.backend().pinned;
  } else {
    return false;
  }
}

/// Between contiguous tensors on different back ends. On return the copy is done with the host's memory, unless that
/// is pinned and `wait` is false.
template <class T, class To, class From>
void transfer(const Tensor<T, To>& to, const Tensor<const T, From>& from, bool wait) {
  if (to.numel() == 0) return;
  note_write(to, to.numel());
  Internals::storage(to)->note_use();
  [[maybe_unused]] T* const target = Internals::data(to);
  [[maybe_unused]] const T* const source = used(from);
  if constexpr (std::is_same_v<From, Cpu>) {
    if (!wait && copied_async(to.backend(), target, source, from)) return;
    backend_traits<To>::upload(to.backend(), target, source, bytes_of(to));
  } else if constexpr (std::is_same_v<To, Cpu>) {
    if (!wait && copied_async(from.backend(), target, source, to)) return;
    backend_traits<From>::download(from.backend(), target, source, bytes_of(to));
    backend_traits<From>::synchronize(from.backend());
  } else {
    const Tensor<T> host = empty<T>(to.shape());
    transfer(host, from, true);
    transfer(to, Tensor<const T>(host), true);
  }
}

template <class T, class B, class To>
Tensor<T, To> moved_to(const Tensor<T, B>& tensor, const To& backend) {
  using Value = std::remove_const_t<T>;
  if constexpr (std::is_same_v<B, To>) {
    if (backend == tensor.backend() || backend == place_of_results(tensor.backend())) return tensor;
  }
  const auto source = dense<Value>("to", tensor);
  const Tensor<Value, To> result = empty<Value>(tensor.shape(), backend);
  transfer(result, source, true);
  return result;
}

}  // namespace detail

/// `dst.assign(src)` for any two back ends, in the order of the current stream. A copy between a GPU and a contiguous
/// pinned tensor need not wait: call `synchronize` before reading a pinned destination or changing a pinned source.
template <class T, Backend To, Expression E>
void copy(const Tensor<T, To>& dst, const E& src) {
  static_assert(!std::is_const_v<T>, "a Tensor<const T> is read-only, and cannot be copied to");
  if (!dst.defined()) detail::fail<ValueError>("copy", "the destination is not defined");
  detail::expand_map("copy", src.shape(), dst.shape());
  if constexpr (std::is_same_v<To, typename E::backend_type>) {
    if (std::is_same_v<To, Cpu> || dst.backend() == src.backend()) {
      dst.assign(src);
      return;
    }
  }
  const auto source = detail::dense<T>("copy", src);
  if (dst.is_contiguous() && dst.shape() == src.shape()) {
    detail::transfer(dst, source, false);
  } else {
    const Tensor<T, To> staged = empty<T>(source.shape(), detail::place_of_results(dst.backend()));
    detail::transfer(staged, source, false);
    dst.assign(Tensor<const T, To>(staged));
  }
}

}  // namespace tensorkit
