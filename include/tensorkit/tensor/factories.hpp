#pragma once

// Making tensors. `empty` is in tensor.hpp.

#include <cmath>
#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <iterator>
#include <memory>
#include <type_traits>
#include <utility>
#include <vector>

#include <tensorkit/backend/backend.hpp>
#include <tensorkit/backend/cpu/cpu.hpp>
#include <tensorkit/core/element.hpp>
#include <tensorkit/core/error.hpp>
#include <tensorkit/core/shape.hpp>
#include <tensorkit/eval/evaluate.hpp>
#include <tensorkit/eval/transfer.hpp>
#include <tensorkit/expr/build.hpp>
#include <tensorkit/tensor/tensor.hpp>

#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wattributes"

namespace tensorkit {

/// A ValueError if T is an integer type that cannot hold `value`.
template <Element T, Scalar S, Backend B = Cpu>
Tensor<T, B> full(const Shape& shape, S value, const B& backend = {}) {
  const T stored = detail::stored_scalar<T>("full", value);
  const Tensor<T, B> result = empty<T>(shape, backend);
  detail::write<detail::Outputs::fresh>("full", detail::operands_in(stored), result);
  return result;
}

template <Element T, Backend B = Cpu>
Tensor<T, B> zeros(const Shape& shape, const B& backend = {}) {
  return full<T>(shape, 0, backend);
}

template <Element T, Backend B = Cpu>
Tensor<T, B> ones(const Shape& shape, const B& backend = {}) {
  return full<T>(shape, 1, backend);
}

template <Expression E>
auto empty_like(const E& e) {
  return empty<typename E::value_type>(e.shape(), detail::place_of_results(e.backend()));
}

template <Expression E, Scalar S>
auto full_like(const E& e, S value) {
  return full<typename E::value_type>(e.shape(), value, detail::place_of_results(e.backend()));
}

template <Expression E>
auto zeros_like(const E& e) {
  return full_like(e, 0);
}

template <Expression E>
auto ones_like(const E& e) {
  return full_like(e, 1);
}

namespace detail {

/// Element i of an arithmetic sequence.
struct Sequence : PointwiseOp {
  template <class V>
  __attribute__((host, device)) V operator()(V i, V start, V step) const {
    if constexpr (std::is_integral_v<math::Scalar<V>>) {
      return math::fma(i, step, start);
    } else {
      return start + math::multiply(i, step);
    }
  }
};

/// Counts from the nearer end, so that both ends are exact.
struct EvenlySpaced : PointwiseOp {
  template <class V>
  __attribute__((host, device)) V operator()(V i, V start, V stop, V step, V last) const {
    return math::select(i + i <= last, start + math::multiply(i, step), stop - math::multiply(last - i, step));
  }
};

/// `op(i, scalars...)` for i below `count`, computed in Wide.
template <class T, class Wide, class Op, class B, class... Scalars>
Tensor<T, B> tabulate(const char* name, const Op& op, std::int64_t count, const B& backend, Scalars... scalars) {
  const Tensor<T, B> result = empty<T>({count}, backend);
  const auto values = typed_as<T>(name, pointwise_in<Wide>(name, op, positions({count}, {1}, 0, backend), scalars...));
  write<Outputs::fresh>(name, operands_in(values), result);
  return result;
}

template <class T, class B>
Tensor<T, B> from_host(const char* op, const T* values, std::size_t count, const Shape& shape, const B& backend) {
  check_shape(op, shape);
  if (std::cmp_not_equal(count, shape.numel())) fail<ShapeError>(op, count, " values do not fill shape ", shape);
  const Tensor<T, B> result = empty<T>(shape, backend);
  if (count > 0) backend_traits<B>::upload(backend, result.data(), values, count * sizeof(T));
  return result;
}

/// A number, or a braced list of these.
template <class T>
class Literal {
 public:
  /// Without this, nvcc takes `{}` for a list that holds one empty list.
  Literal() : shape_{0} {}

  template <Scalar S>
  Literal(S value) : values_{{stored_scalar<T>("tensor", value)}} {}

  Literal(std::initializer_list<Literal> items) : shape_{items.size()} {
    if (items.size() == 0) return;
    const Shape& inner = items.begin()->shape_;
    for (const std::int64_t extent : inner) shape_.push_back(extent);
    for (const Literal& item : items) {
      if (item.shape_ != inner) fail<ShapeError>("tensor", "the list mixes shapes ", inner, " and ", item.shape_);
      values_.insert(values_.end(), item.values_.begin(), item.values_.end());
    }
  }

  template <class B>
  Tensor<T, B> on(const B& backend) const {
    return from_host("tensor", reinterpret_cast<const T*>(values_.data()), values_.size(), shape_, backend);
  }

 private:
  struct Box {  // keeps vector<bool> away
    T value;
  };

  Shape shape_;
  std::vector<Box> values_;
};

template <class T, class Deleter>
class LentStorage : public Storage {
 public:
  LentStorage(T* data, Deleter deleter)
      : Storage(const_cast<std::remove_const_t<T>*>(data)), deleter_(std::move(deleter)) {}
  ~LentStorage() override {
    if (owns_) deleter_(static_cast<T*>(data()));
  }

  /// Called once nothing more can fail.
  void take_ownership() { owns_ = true; }

 private:
  bool owns_ = false;
  Deleter deleter_;
};

struct KeepMemory {
  void operator()(const void* /*data*/) const {}
};

}  // namespace detail

/// `start`, `start + step`, ... up to but not including `stop`.
template <Element T, Scalar Start, Scalar Stop, Scalar Step, Backend B = Cpu>
Tensor<T, B> arange(Start start, Stop stop, Step step, const B& backend = {}) {
  const long double span = static_cast<long double>(stop) - static_cast<long double>(start);
  const auto by = static_cast<long double>(step);
  constexpr bool whole = std::is_integral_v<Start> && std::is_integral_v<Stop> && std::is_integral_v<Step>;
  // PyTorch divides in double, and the length of arange(0, 1, 0.1) depends on it.
  const long double count =
      whole ? std::ceil(span / by) : std::ceil(static_cast<double>(span) / static_cast<double>(by));
  if (!(count < 0x1p62L && span / by >= 0 && std::isfinite(by))) {
    detail::fail<ValueError>("arange", "steps of ", +step, " do not lead from ", +start, " to ", +stop);
  }
  if constexpr (Integer<T>) {
    const auto first = static_cast<long double>(start);
    for (const long double value : {first, first + (count - 1) * by}) {
      if (count > 0 && !detail::in_range<T>(value)) {
        detail::fail<ValueError>("arange", value, " does not fit in ", detail::type_name<T>());
      }
    }
  }
  using Wide = std::conditional_t<whole, std::int64_t, double>;
  return detail::tabulate<T, Wide>("arange", detail::Sequence{}, static_cast<std::int64_t>(count), backend, start,
                                   step);
}

template <Element T, Scalar Start, Scalar Stop, Backend B = Cpu>
Tensor<T, B> arange(Start start, Stop stop, const B& backend = {}) {
  return arange<T>(start, stop, 1, backend);
}

template <Element T, Scalar Stop, Backend B = Cpu>
Tensor<T, B> arange(Stop stop, const B& backend = {}) {
  return arange<T>(0, stop, 1, backend);
}

/// `steps` evenly spaced values from `start` to `stop`, both included.
template <Element T, Backend B = Cpu>
Tensor<T, B> linspace(double start, double stop, detail::Extent steps, const B& backend = {}) {
  if (steps.value < 0) detail::fail<ValueError>("linspace", "the number of steps is negative: ", steps.value);
  const std::int64_t last = steps.value - 1;
  const double step = last > 0 ? (stop - start) / static_cast<double>(last) : 0;
  return detail::tabulate<T, double>("linspace", detail::EvenlySpaced{}, steps.value, backend, start, stop, step, last);
}

/// From nested braces, as in `tensor<float>({{1, 2}, {3, 4}})`. A bare number gives a 0-d tensor.
template <Element T, Backend B = Cpu>
Tensor<T, B> tensor(const detail::Literal<T>& values, const B& backend = {}) {
  return values.on(backend);
}

/// Copies `values`, which are in row-major order.
template <Element T, Backend B = Cpu>
Tensor<T, B> from_vector(const std::vector<T>& values, const Shape& shape, const B& backend = {}) {
  if constexpr (std::is_same_v<T, bool>) {
    const std::vector<char> bytes(values.begin(), values.end());
    return detail::from_host("from_vector", reinterpret_cast<const bool*>(bytes.data()), bytes.size(), shape, backend);
  } else {
    return detail::from_host("from_vector", values.data(), values.size(), shape, backend);
  }
}

/// A tensor over memory that `backend` can address; nothing is copied. `deleter(data)` is called when the last handle
/// goes, after waiting for queued work on the memory. Without one, or if this throws, the memory stays the caller's.
template <class T, Backend B = Cpu, std::invocable<T*> Deleter = detail::KeepMemory>
  requires Element<std::remove_const_t<T>>
Tensor<T, B> from_blob(T* data, const Shape& shape, const Shape& strides, const B& backend = {}, Deleter deleter = {}) {
  detail::check_shape("from_blob", shape);
  if (strides.size() != shape.size()) {
    detail::fail<ShapeError>("from_blob", "strides ", strides, " do not fit shape ", shape);
  }
  if (data == nullptr && shape.numel() > 0) detail::fail<ValueError>("from_blob", "the pointer is null");
  if (reinterpret_cast<std::uintptr_t>(data) % sizeof(T) != 0) {
    detail::fail<ValueError>("from_blob", "the pointer is not aligned to its element's ", sizeof(T), " bytes");
  }
  const auto lent = std::make_shared<detail::LentStorage<T, Deleter>>(data, std::move(deleter));
  std::shared_ptr<Storage> storage = lent;
  if constexpr (!std::is_same_v<Deleter, detail::KeepMemory>) storage = detail::borrowed(backend, storage);
  Tensor<T, B> result = detail::foreign_tensor(std::move(storage), data, shape, strides, backend);
  lent->take_ownership();
  return result;
}

// B has no default, or the strides `{1}` could also be taken for a Cpu.
template <class T, Backend B, std::invocable<T*> Deleter = detail::KeepMemory>
  requires Element<std::remove_const_t<T>>
Tensor<T, B> from_blob(T* data, const Shape& shape, const B& backend, Deleter deleter = {}) {
  detail::check_shape("from_blob", shape);
  return from_blob(data, shape, detail::row_major_strides(shape), backend, std::move(deleter));
}

template <class T>
  requires Element<std::remove_const_t<T>>
Tensor<T> from_blob(T* data, const Shape& shape) {
  return from_blob(data, shape, Cpu{});
}

}  // namespace tensorkit

#pragma GCC diagnostic pop
