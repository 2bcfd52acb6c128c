#pragma once

// Making tensors. `empty` is in tensor.hpp.

#include <cmath>
#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <iterator>
#include <limits>
#include <memory>
#include <type_traits>
#include <utility>
#include <vector>

#include <tensorkit/backend/cpu/cpu.hpp>
#include <tensorkit/core/backend.hpp>
#include <tensorkit/core/element.hpp>
#include <tensorkit/core/error.hpp>
#include <tensorkit/core/shape.hpp>
#include <tensorkit/tensor/build.hpp>
#include <tensorkit/tensor/evaluate.hpp>
#include <tensorkit/tensor/tensor.hpp>
#include <tensorkit/tensor/transfer.hpp>

#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wattributes"

namespace tensorkit {

/// A ValueError if T is an integer type that cannot hold `value`.
template <Element T, Scalar S, Backend B = Cpu>
Tensor<T, B> full(const Shape& shape, S value, const B& backend = {}) {
  const T stored = detail::stored_scalar<T>("full", value);
  const Tensor<T, B> result = empty<T>(shape, backend);
  detail::write<detail::Outputs::fresh>("full", detail::operands_in(stored), false, result);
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
      // From a large negative start, the product may overflow though the element does not.
      const V offset = math::multiply(i, step);
      return math::select(math::isinf(offset), V(2) * math::fma(i, V(0.5) * step, V(0.5) * start), start + offset);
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

/// start + i * (step + rest / last) in exact arithmetic, truncated toward zero, for 0 <= rest < last. Sums wrap.
template <bool Signed>
struct EvenlySpacedIntegers : PointwiseOp {
  template <class V>
  __attribute__((host, device)) V operator()(V i, V start, V step, V rest, V last) const {
    // i * rest may not fit, so its quotient is estimated in double, and corrected by the remainder, which does fit.
    const V estimate = math::convert<std::int64_t>(math::convert<double>(i) * math::convert<double>(rest) /
                                                   math::convert<double>(last));
    const V remainder = math::subtract(math::multiply(i, rest), math::multiply(estimate, last));
    const V carry = math::convert<std::int64_t>(remainder >= last) - math::convert<std::int64_t>(remainder < V(0));
    const V below = math::add(math::fma(i, step, start), estimate + carry);
    if constexpr (!Signed)
      return below;
    else
      return below + math::convert<std::int64_t>(below < V(0) && remainder != carry * last);
  }
};

/// The low 64 bits of a whole number below 2^64 in magnitude.
inline std::uint64_t low_bits(long double whole) {
  const auto bits = static_cast<std::uint64_t>(std::abs(whole));
  return whole < 0 ? 0 - bits : bits;
}

inline bool is_whole(long double x) { return x == std::floor(x) && std::abs(x) < 0x1p64L; }

template <class T>
void require_to_fit([[maybe_unused]] const char* op, [[maybe_unused]] long double value) {
  if constexpr (Integer<T>) {
    if (!in_range<T>(value)) fail<ValueError>(op, value, " does not fit in ", type_name<T>());
  }
}

/// `op(i, scalars...)` for i below `count`, computed in Wide.
template <class T, class Wide, class Op, class B, class... Scalars>
Tensor<T, B> tabulate(const char* name, const Op& op, std::int64_t count, const B& backend, Scalars... scalars) {
  const Tensor<T, B> result = empty<T>({count}, backend);
  const auto values = typed_as<T>(name, pointwise_in<Wide>(name, op, positions({count}, {1}, 0, backend), scalars...));
  write<Outputs::fresh>(name, operands_in(values), false, result);
  return result;
}

template <class T, class B>
Tensor<T, B> from_host(const char* op, const T* values, std::size_t count, const Shape& shape, const B& backend) {
  check_shape(op, shape);
  if (std::cmp_not_equal(count, shape.numel())) fail<ShapeError>(op, count, " values do not fill shape ", shape);
  const Tensor<T, B> result = empty<T>(shape, backend);
  if (count > 0) backend_traits<B>::upload(backend, Internals::data(result), values, count * sizeof(T));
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
  using namespace detail;
  constexpr const char* op = "arange";
  const auto first = static_cast<long double>(start);
  const long double span = static_cast<long double>(stop) - first;
  const auto by = static_cast<long double>(step);
  constexpr bool whole = std::is_integral_v<Start> && std::is_integral_v<Stop> && std::is_integral_v<Step>;
  // PyTorch divides in double, and the length of arange(0, 1, 0.1) depends on it.
  const bool in_double = !(is_whole(span) && is_whole(by)) && std::abs(span) <= std::numeric_limits<double>::max();
  const long double count = std::ceil(in_double ? static_cast<double>(span) / static_cast<double>(by) : span / by);
  if (!(count < 0x1p62L && span / by >= 0 && std::isfinite(by))) {
    fail<ValueError>(op, "steps of ", +step, " do not lead from ", +start, " to ", +stop);
  }
  if (count > 0) {
    require_to_fit<T>(op, first);
    require_to_fit<T>(op, first + (count - 1) * by);
  }
  const auto length = static_cast<std::int64_t>(count);
  // Integers may wrap on the way to an integer result, but an unsigned one must not on the way to a float.
  constexpr bool may_wrap =
      std::is_same_v<Compute<Start>, std::uint64_t> || std::is_same_v<Compute<Stop>, std::uint64_t>;
  if constexpr (whole && !(Floating<T> && may_wrap)) {
    return tabulate<T, std::int64_t>(op, Sequence{}, length, backend, start, step);
  } else {
    if constexpr (Integer<T>) {
      if (is_whole(first) && is_whole(by)) {
        return tabulate<T, std::int64_t>(op, Sequence{}, length, backend, low_bits(first), low_bits(by));
      }
    }
    return tabulate<T, double>(op, Sequence{}, length, backend, start, step);
  }
}

template <Element T, Scalar Start, Scalar Stop, Backend B = Cpu>
Tensor<T, B> arange(Start start, Stop stop, const B& backend = {}) {
  return arange<T>(start, stop, 1, backend);
}

template <Element T, Scalar Stop, Backend B = Cpu>
Tensor<T, B> arange(Stop stop, const B& backend = {}) {
  return arange<T>(0, stop, 1, backend);
}

/// `steps` evenly spaced values from `start` to `stop`, both included. An integer type truncates them, and must hold
/// both ends; between whole ends it is exact.
template <Element T, Backend B = Cpu, Scalar Start, Scalar Stop>
Tensor<T, B> linspace(Start start, Stop stop, detail::Extent steps, const B& backend = {}) {
  using namespace detail;
  constexpr const char* op = "linspace";
  if (steps.value < 0) fail<ValueError>(op, "the number of steps is negative: ", steps.value);
  const auto from = static_cast<long double>(start);
  const auto to = static_cast<long double>(stop);
  if (steps.value > 0) require_to_fit<T>(op, from);
  if (steps.value > 1) require_to_fit<T>(op, to);
  const std::int64_t last = steps.value - 1;
  if constexpr (Integer<T>) {
    if (last > 0 && is_whole(from) && is_whole(to)) {
      const auto gaps = static_cast<std::uint64_t>(last);
      const std::uint64_t span = low_bits(std::abs(to - from));
      // The step is rounded down, also in a falling sequence.
      const std::uint64_t rest = to < from ? (gaps - span % gaps) % gaps : span % gaps;
      const std::uint64_t step = to < from ? 0 - span / gaps - (rest != 0 ? 1 : 0) : span / gaps;
      return tabulate<T, std::int64_t>(op, EvenlySpacedIntegers<std::is_signed_v<T>>{}, steps.value, backend,
                                       low_bits(from), step, rest, last);
    }
    if (last == 0) return full<T>({1}, start, backend);
  }
  // Two values need no step, which might overflow. Halving keeps the span of the others in range.
  const double half_span = static_cast<double>(to / 2 - from / 2);
  const double step = last > 1 ? half_span / (static_cast<double>(last) / 2) : 0;
  return tabulate<T, double>(op, EvenlySpaced{}, steps.value, backend, start, stop, step, last);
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
