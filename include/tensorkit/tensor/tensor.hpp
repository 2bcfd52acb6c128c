#pragma once

#include <concepts>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <type_traits>
#include <utility>

#include <tensorkit/core/backend.hpp>
#include <tensorkit/core/element.hpp>
#include <tensorkit/core/error.hpp>
#include <tensorkit/core/shape.hpp>
#include <tensorkit/core/view_map.hpp>
#include <tensorkit/tensor/concepts.hpp>
#include <tensorkit/tensor/deferred.hpp>
#include <tensorkit/tensor/lazy.hpp>
#include <tensorkit/tensor/views.hpp>

namespace tensorkit {

template <class T, class B = Cpu>
  requires Element<std::remove_const_t<T>>
class Tensor;

namespace detail {

/// All tensors of one allocation share one pointer to it, and each expression has its own. So that pointer's count says
/// whether any expression could see a write.
using SharedStorage = std::shared_ptr<const std::shared_ptr<const Storage>>;

[[gnu::noinline]] inline SharedStorage share(std::shared_ptr<Storage> storage, ByteRange bytes) {
  write_log_of(*storage).cover(bytes);
  return std::make_shared<const std::shared_ptr<const Storage>>(std::move(storage));
}

// Defined in evaluate.hpp, which needs Tensor to be complete.
template <class T, class B, class E>
Tensor<T, B> evaluate_as(const E& e);
template <class T, class B, class E>
void assign_one(const Tensor<T, B>& out, const E& e, bool is_temporary = false);
template <class T, class B, class To>
Tensor<T, To> moved_to(const Tensor<T, B>& tensor, const To& backend);

[[gnu::noinline]] inline void describe_memory(Access& access, const void* data, std::uint8_t size, const Shape& shape,
                                              const Shape& strides) {
  access.source = Access::Source::memory;
  access.size = size;
  access.origin = reinterpret_cast<std::int64_t>(data) >> __builtin_ctz(size);
  access.set_strides(shape, strides);
}

template <class E>
inline constexpr bool is_tensor = false;

template <class T, class B>
inline constexpr bool is_tensor<Tensor<T, B>> = true;

template <class E>
inline constexpr bool is_writable = false;

template <class T, class B>
inline constexpr bool is_writable<Tensor<T, B>> = !std::is_const_v<T>;

}  // namespace detail

/// A shared, strided handle to elements of type T on back end B. Copying one copies the handle, and constness is the
/// handle's: it is `Tensor<const T>` that is read-only.
template <class T, class B>
  requires Element<std::remove_const_t<T>>
class Tensor : public ExpressionMembers<Tensor<T, B>> {
 public:
  using value_type = std::remove_const_t<T>;
  using backend_type = B;

  /// Not `defined()`.
  Tensor() = default;
  // Out of line, as those of Binding are, to save time in compiling.
  [[gnu::noinline]] Tensor(const Tensor&) = default;
  Tensor(Tensor&&) noexcept = default;
  [[gnu::noinline]] ~Tensor() = default;

  /// A read-only handle to the same memory.
  template <class U>
    requires(std::is_const_v<T> && std::same_as<U, value_type>)
  Tensor(const Tensor<U, B>& other)
      : storage_(other.storage_),
        data_(other.data_),
        shape_(other.shape_),
        strides_(other.strides_),
        backend_(other.backend_),
        deferred_(other.deferred_) {}

  /// Evaluates `e` into new memory.
  template <Expression E>
    requires(!detail::is_tensor<E>)
  Tensor(const E& e) : Tensor(detail::evaluate_as<value_type, B>(e)) {}

  /// Rebinds this name, as in Python; other handles keep the old memory. `assign` is what writes.
  Tensor& operator=(const Tensor&) & = default;
  Tensor& operator=(Tensor&&) & noexcept = default;

  template <class U>
  void operator=(const U&) && {
    static_assert(detail::never<U>, "= would only rebind a temporary handle: to write into a view, use x[i].assign(e)");
  }

  bool defined() const {
    // Whatever is about to use the elements asks this first.
    detail::finish_deferred(storage_ ? deferred_ : nullptr);
    return storage_ != nullptr;
  }

  const Shape& shape() const { return shape_; }
  /// In elements.
  const Shape& strides() const { return strides_; }
  std::int64_t stride(detail::Extent d) const { return strides_[detail::existing_dim("stride", d, shape_.size())]; }
  const B& backend() const { return backend_; }
  bool is_contiguous() const { return detail::is_row_major(shape_, strides_); }

  /// The first element, in the back end's memory.
  T* data() const {
    if (defined()) write_log_of(**storage_).expose();
    return data_;
  }

  /// An element on the CPU, unchecked.
  template <std::integral... I>
  T& operator()(I... indices) const {
    static_assert(std::is_same_v<B, Cpu>, "elements can be reached only on the CPU: use item(), to_vector() or to()");
    std::int64_t offset = 0;
    [[maybe_unused]] int d = 0;
    ((offset += static_cast<std::int64_t>(indices) * strides_[d++]), ...);
    return (deferred_ ? deferred_->finish_for(data_) : data_)[offset];
  }

  /// An element on the CPU, checked. Negative indices count from the end.
  template <std::integral... I>
  T& at(I... indices) const {
    static_assert(std::is_same_v<B, Cpu>, "elements can be reached only on the CPU: use item(), to_vector() or to()");
    require_defined("at");
    const Shape index{indices...};
    if (index.size() != shape_.size()) detail::fail<IndexError>("at", "index ", index, " does not fit shape ", shape_);
    std::int64_t offset = 0;
    for (int d = 0; d < index.size(); ++d) offset += detail::wrap_index("at", index[d], shape_, d) * strides_[d];
    return data_[offset];
  }

  /// The same memory under another shape, or a ShapeError if the strides do not allow it. One extent may be -1.
  Tensor view(const Shape& shape) const {
    require_defined("view");
    const Shape target = detail::infer_shape("view", shape_, shape);
    return Tensor(storage_, data_, target, detail::viewed_strides(shape_, strides_, target), backend_);
  }

  /// A view where possible, and otherwise a copy.
  Tensor reshape(const Shape& shape) const {
    const Shape target = detail::infer_shape("reshape", shape_, shape);
    return detail::reshaped_strides(shape_, strides_, target) ? view(target) : Tensor(clone().view(target));
  }

  /// A contiguous copy.
  Tensor<value_type, B> clone() const { return detail::evaluate_as<value_type, B>(*this); }
  Tensor contiguous() const { return is_contiguous() ? *this : Tensor(clone()); }

  /// This handle if it is already on `backend`, and otherwise a contiguous copy there.
  template <Backend To>
  Tensor<T, To> to(const To& backend) const {
    return detail::moved_to(*this, backend);
  }
  template <std::same_as<Cuda> To>
    requires(!Backend<To>)
  Tensor<T, To> to(const To& /*backend*/) const {
    static_assert(detail::never<To>, "moving a tensor to a GPU takes nvcc: compile this file as CUDA");
    return {};
  }

  /// Writes `e`, broadcast to this shape, into this memory, as if all of `e` had been read first.
  template <Operand E>
  const Tensor& assign(const E& e) const {
    detail::assign_one(*this, e);
    return *this;
  }

  /// Nobody can evaluate a temporary again, so the write need not be logged for its sake.
  template <Expression E>
  const Tensor& assign(const E&& e) const {
    if constexpr (std::is_same_v<E, Tensor>) {
      if (e.deferred_ && e.storage_ && storage_ && updated_in_place(*e.deferred_)) return *this;
    }
    detail::assign_one(*this, e, true);
    return *this;
  }

  template <Operand E>
  const Tensor& operator+=(const E& e) const {
    return assign(*this + e);
  }
  template <Operand E>
  const Tensor& operator-=(const E& e) const {
    return assign(*this - e);
  }
  template <Operand E>
  const Tensor& operator*=(const E& e) const {
    return assign(*this * e);
  }
  template <Operand E>
  const Tensor& operator/=(const E& e) const {
    return assign(*this / e);
  }

 private:
  template <class U, class Other>
    requires Element<std::remove_const_t<U>>
  friend class Tensor;
  friend struct detail::Internals;
  friend ExpressionMembers<Tensor>;

  Tensor(detail::SharedStorage storage, T* data, const Shape& shape, const Shape& strides, const B& backend)
      : storage_(std::move(storage)), data_(data), shape_(shape), strides_(strides), backend_(backend) {}

  /// A handle to `result`, which `work` holds and has yet to write.
  Tensor(const Tensor& result, const std::shared_ptr<detail::Deferred>& work)
      : Tensor({work, result.storage_.get()}, result.data_, result.shape_, result.strides_, result.backend_) {
    deferred_ = work.get();
  }

  void require_defined(const char* op) const {
    if (!defined()) detail::fail<ValueError>(op, "the tensor is not defined");
  }

  [[gnu::noinline]] bool updated_in_place(detail::Deferred& work) const {
    detail::Access view;
    detail::describe_memory(view, data_, sizeof(T), shape_, strides_);
    return work.assign_in_place(**storage_, view, shape_);
  }

  [[gnu::noinline]] Tensor viewed(const detail::ViewMap& map) const {
    require_defined("view");
    return Tensor(storage_, data_ + map.offset(strides_), map.shape, map.strides_from(strides_), backend_);
  }

  detail::SharedStorage storage_;
  T* data_ = nullptr;
  Shape shape_{0};
  Shape strides_{1};
  B backend_{};
  /// Null, or the work that may still have to write the elements. `storage_` keeps it alive.
  detail::Deferred* deferred_ = nullptr;
};

template <Expression E>
  requires(!detail::is_tensor<E>)
Tensor(const E&) -> Tensor<typename E::value_type, typename E::backend_type>;

/// A contiguous tensor whose elements are not initialised.
template <Element T, Backend B = Cpu>
[[gnu::noinline]] Tensor<T, B> empty(const Shape& shape, const B& backend = {}) {
  detail::check_shape("empty", shape);
  const std::int64_t bytes = shape.numel() * std::int64_t{sizeof(T)};
  std::shared_ptr<Storage> storage = backend_traits<B>::allocate(backend, static_cast<std::size_t>(bytes));
  T* data = static_cast<T*>(storage->data());
  const auto first = reinterpret_cast<std::int64_t>(data);
  return detail::Internals::make<Tensor<T, B>>(detail::share(std::move(storage), {first, first + bytes}), data, shape,
                                               detail::row_major_strides(shape), backend);
}

namespace detail {

template <class T, class B>
void require_defined(const char* op, const Tensor<T, B>& tensor) {
  if (!tensor.defined()) fail<ValueError>(op, "a tensor is not defined");
}

template <class T, class B>
[[gnu::noinline]] Access access_of(const char* op, const Tensor<T, B>& tensor) {
  require_defined(op, tensor);
  Access access;
  describe_memory(access, Internals::data(tensor), sizeof(T), tensor.shape(), tensor.strides());
  return access;
}

/// The first tensor of memory that was allocated elsewhere, and that other tensors may show too.
template <class T, class B>
Tensor<T, B> foreign_tensor(std::shared_ptr<Storage> storage, T* data, const Shape& shape, const Shape& strides,
                            const B& backend) {
  Access view;
  describe_memory(view, data, sizeof(T), shape, strides);
  SharedStorage shared = share(std::move(storage), shape.numel() > 0 ? bytes_spanned(view, shape) : ByteRange{});
  write_log_of(**shared).expose();
  return Internals::make<Tensor<T, B>>(std::move(shared), data, shape, strides, backend);
}

/// The log that a write to `tensor` must go to, or null if no expression could see that write. `last_reads` slots that
/// read the tensor's allocation will never be evaluated again.
template <class T, class B>
WriteLog* log_for_writing(const Tensor<T, B>& tensor, int last_reads = 0) {
  const auto& storage = Internals::storage(tensor);
  WriteLog& log = write_log_of(*storage);
  return storage.use_count() > 1 + last_reads || log.has_aliases() ? &log : nullptr;
}

/// For a write without a plan, of `count` elements of a contiguous tensor.
template <class T, class B>
void note_write(const Tensor<T, B>& tensor, std::int64_t count, int last_reads = 0) {
  WriteLog* const log = log_for_writing(tensor, last_reads);
  const auto first = reinterpret_cast<std::int64_t>(Internals::data(tensor));
  if (log) log->record({first, first + count * std::int64_t{sizeof(T)}});
}

}  // namespace detail
}  // namespace tensorkit
