#pragma once

// Sharing tensors with other libraries through DLPack 1.x, without copies. Needs dlpack/dlpack.h.

#include <concepts>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <type_traits>
#include <utility>

#include <dlpack/dlpack.h>

#include <tensorkit/io/array_info.hpp>
#include <tensorkit/tensorkit.hpp>

#if !defined(DLPACK_MAJOR_VERSION) || DLPACK_MAJOR_VERSION != 1
#error "tensorkit/dlpack.hpp needs the header of DLPack 1.x"
#endif

namespace tensorkit {
namespace detail {

template <class B>
concept DLPackBackend = OneOf<B, Cpu, Cuda> && Backend<B>;

/// The header of DLPack 1.0 has no names for the codes of the 8-bit floats.
inline constexpr std::pair<int, Encoding> dlpack_kinds[] = {{kDLBool, Encoding::boolean},
                                                            {kDLInt, Encoding::signed_integer},
                                                            {kDLUInt, Encoding::unsigned_integer},
                                                            {kDLFloat, Encoding::floating},
                                                            {kDLBfloat, Encoding::brain_floating},
                                                            {10, Encoding::e4m3fn},
                                                            {12, Encoding::e5m2}};

inline DLDataType dlpack_type_of(StoredType type) {
  DLDataType result{.code = 0, .bits = static_cast<std::uint8_t>(8 * type.size), .lanes = 1};
  for (const auto& [code, kind] : dlpack_kinds) {
    if (kind == type.kind) result.code = static_cast<std::uint8_t>(code);
  }
  return result;
}

inline ArrayInfo describe_dlpack(const char* op, const DLTensor& source) {
  if (source.ndim < 0 || source.ndim > max_rank) {
    fail<ShapeError>(op, "the tensor has ", source.ndim, " dimensions, and at most ", max_rank, " are supported");
  }
  if (source.ndim > 0 && source.shape == nullptr) fail<ValueError>(op, "the shape is null");
  ArrayInfo info;
  for (int d = 0; d < source.ndim; ++d) info.shape.push_back(source.shape[d]);
  check_shape(op, info.shape);

  const auto [code, bits, lanes] = source.dtype;
  const bool is_wide = bits == 16 || bits == 32 || bits == 64;
  const bool has_width = code == kDLInt || code == kDLUInt ? is_wide || bits == 8
                         : code == kDLFloat                ? is_wide
                                                           : bits == (code == kDLBfloat ? 16 : 8);
  for (const auto& [known, kind] : dlpack_kinds) {
    if (code == known && has_width && lanes == 1) info.type = StoredType{kind, bits / 8U}.name();
  }
  if (info.type.empty()) {
    fail<ValueError>(op, "the type of code ", +code, ", ", +bits, " bits and ", +lanes, " lanes is not supported");
  }
  return info;
}

/// Producers put anything in a stride that is never used, and before DLPack 1.2 gave none for a contiguous tensor.
inline Shape dlpack_strides(const char* op, const DLTensor& source, const Shape& shape) {
  Shape strides = row_major_strides(shape);
  if (source.strides == nullptr || shape.numel() == 0) return strides;
  std::int64_t reach = 0;
  for (int d = 0; d < shape.size(); ++d) {
    if (shape[d] == 1) continue;
    strides[d] = source.strides[d];
    std::int64_t bytes = 0;
    if (__builtin_mul_overflow(strides[d], (strides[d] < 0 ? -8 : 8) * (shape[d] - 1), &bytes) ||
        __builtin_add_overflow(reach, bytes, &reach)) {
      fail<ValueError>(op, "the stride ", strides[d], " of dimension ", d, " reaches beyond any memory");
    }
  }
  return strides;
}

template <class B>
B dlpack_backend(const char* op, DLDevice device) {
  const bool is_host = device.device_type == kDLCPU || device.device_type == kDLCUDAHost;
  const bool is_cuda = device.device_type == kDLCUDA || device.device_type == kDLCUDAManaged;
  if (!is_host && !is_cuda) {
    fail<ValueError>(op, "the device type ", static_cast<int>(device.device_type), " is neither the CPU nor CUDA");
  }
  if constexpr (std::is_same_v<B, Cpu>) {
    if (!is_host) fail<ValueError>(op, "the tensor is on cuda:", device.device_id, ", but Cpu was asked for");
    return {};  // never pinned, which would make copies asynchronous without the importer asking for that
  } else {
    if (!is_cuda) fail<ValueError>(op, "the tensor is on the CPU, but Cuda was asked for");
    return {.device = device.device_id};
  }
}

template <class T, class B, class Deleter>
Tensor<T, B> import_dlpack(const DLTensor& source, Deleter deleter) {
  constexpr const char* op = "from_dlpack";
  using Value = std::remove_const_t<T>;
  const ArrayInfo info = describe_dlpack(op, source);
  if (!info.holds<Value>()) fail<ValueError>(op, "the tensor holds ", info.type, ", not ", type_name<Value>());
  const B backend = dlpack_backend<B>(op, source.device);
  const Shape strides = dlpack_strides(op, source, info.shape);
  std::uintptr_t address = 0;
  if (info.shape.numel() > 0) {
    if (source.data == nullptr) fail<ValueError>(op, "the data is null");
    address = reinterpret_cast<std::uintptr_t>(source.data) + source.byte_offset;
    if (address % sizeof(T) != 0)
      fail<ValueError>(op, "the data is not aligned to its element's ", sizeof(T), " bytes");
  }
  return from_blob(reinterpret_cast<T*>(address), info.shape, strides, backend, std::move(deleter));
}

/// What an exported tensor points into. `holder` keeps the memory until the consumer calls the deleter.
template <class Holder>
struct DLPackExport {
  Holder holder;
  std::int64_t shape[max_rank] = {};
  std::int64_t strides[max_rank] = {};
  DLManagedTensorVersioned managed{};  // NOLINT(bugprone-invalid-enum-default-initialization): filled in at once
};

template <class T, class B, class Holder>
DLManagedTensorVersioned* export_dlpack(const Tensor<T, B>& tensor, DLDevice device, Holder holder) {
  auto* const exported = new DLPackExport<Holder>{.holder = std::move(holder)};
  // A stride that is never used may be zero or negative, which consumers take for a broadcast or refuse.
  const Shape plain = row_major_strides(tensor.shape());
  for (int d = 0; d < tensor.dim(); ++d) {
    exported->shape[d] = tensor.shape()[d];
    exported->strides[d] = tensor.shape()[d] == 1 || tensor.numel() == 0 ? plain[d] : tensor.strides()[d];
  }
  exported->managed = {
      .version = {.major = DLPACK_MAJOR_VERSION, .minor = DLPACK_MINOR_VERSION},
      .manager_ctx = exported,
      .deleter = [](DLManagedTensorVersioned* self) { delete static_cast<DLPackExport<Holder>*>(self->manager_ctx); },
      .flags = std::is_const_v<T> ? DLPACK_FLAG_BITMASK_READ_ONLY : 0,
      .dl_tensor = {.data = tensor.numel() == 0 ? nullptr : const_cast<std::remove_const_t<T>*>(tensor.data()),
                    .device = device,
                    .ndim = static_cast<std::int32_t>(tensor.dim()),
                    .dtype = dlpack_type_of(stored_type_of<std::remove_const_t<T>>()),
                    .shape = exported->shape,
                    .strides = exported->strides,
                    .byte_offset = 0}};
  return &exported->managed;
}

}  // namespace detail

/// The type and shape of a foreign tensor, for choosing the T of `from_dlpack`.
inline ArrayInfo dlpack_info(const DLTensor& source) { return detail::describe_dlpack("dlpack_info", source); }

/// A view of a foreign tensor, which must hold T and be on a back end of type B. The memory stays the caller's to keep
/// alive, and dropping the view never waits.
template <class T, detail::DLPackBackend B = Cpu>
  requires Element<std::remove_const_t<T>>
Tensor<T, B> from_dlpack(const DLTensor& source) {
  return detail::import_dlpack<T, B>(source, detail::KeepMemory{});
}

/// The same, but takes ownership: the producer's deleter is called once the last handle has gone and the work on it has
/// finished. If this throws, `source` stays the caller's. A read-only tensor needs a const T.
template <class T, detail::DLPackBackend B = Cpu, detail::OneOf<DLManagedTensorVersioned, DLManagedTensor> Managed>
  requires Element<std::remove_const_t<T>>
Tensor<T, B> from_dlpack(Managed* source) {
  if (source == nullptr) detail::fail<ValueError>("from_dlpack", "the pointer is null");
  if constexpr (std::is_same_v<Managed, DLManagedTensorVersioned>) {
    if (source->version.major != DLPACK_MAJOR_VERSION) {
      detail::fail<ValueError>("from_dlpack", "DLPack ", source->version.major, ".", source->version.minor,
                               " is not supported: only 1.x is");
    }
    if (!std::is_const_v<T> && (source->flags & DLPACK_FLAG_BITMASK_READ_ONLY) != 0) {
      detail::fail<ValueError>("from_dlpack", "the tensor is read-only: ask for a const element type");
    }
  }
  return detail::import_dlpack<T, B>(source->dl_tensor, [source](T*) {
    if (source->deleter) source->deleter(source);
  });
}

/// Shares a tensor's memory until the result's deleter is called, which its owner must do once. A Tensor<const T> is
/// marked read-only.
template <class T>
[[nodiscard]] DLManagedTensorVersioned* to_dlpack(const Tensor<T>& tensor) {
  if (!tensor.defined()) detail::fail<ValueError>("to_dlpack", "the tensor is not defined");
  // Pinned memory too goes as the CPU's, which every consumer accepts.
  return detail::export_dlpack(tensor, {.device_type = kDLCPU, .device_id = 0}, tensor);
}

#if defined(__CUDACC__)
/// The same on a GPU, for use on the stream `consumer`, which must outlive the result. That stream waits for the work
/// queued on the current one, and the memory is not reused before the work queued on it when the deleter is called.
template <class T>
[[nodiscard]] DLManagedTensorVersioned* to_dlpack(const Tensor<T, Cuda>& tensor,
                                                  cudaStream_t consumer = current_stream()) {
  if (!tensor.defined()) detail::fail<ValueError>("to_dlpack", "the tensor is not defined");
  const int device = tensor.backend().device;
  return detail::export_dlpack(
      tensor, {.device_type = kDLCUDA, .device_id = device},
      std::make_unique<detail::cuda::Loan>(detail::Internals::storage(tensor), device, consumer));
}
#endif

}  // namespace tensorkit
