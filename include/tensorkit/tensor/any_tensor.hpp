#pragma once

#include <optional>
#include <string>
#include <type_traits>

#include <tensorkit/core/element.hpp>
#include <tensorkit/core/error.hpp>
#include <tensorkit/tensor/build.hpp>
#include <tensorkit/tensor/evaluate.hpp>

namespace tensorkit {

/// An optional tensor of any type on any back end, for fields of options such as `{.weight = w}`. An expression is
/// evaluated when it is put here. No gradient passes.
class AnyTensor {
 public:
  AnyTensor() = default;

  template <class T, class B>
  AnyTensor(const Tensor<T, B>& tensor) {
    if (!tensor.defined()) return;
    bound_.binding = {detail::access_of("options", tensor), detail::Internals::storage(tensor)};
    bound_.shape = tensor.shape();
    bound_.type = detail::type_name<std::remove_const_t<T>>();
    bound_.place = backend_traits<B>::name(tensor.backend());
  }

  template <Expression E>
    requires(!detail::is_tensor<E>)
  AnyTensor(const E& e) : AnyTensor(eval(e)) {}

  bool defined() const { return bound_.binding.owner != nullptr; }
  const Shape& shape() const { return bound_.shape; }

 private:
  friend struct detail::Internals;

  struct Held {
    detail::Binding binding;
    Shape shape;
    std::string type;
    std::string place;
  } bound_;
};

namespace detail {

template <class T, class U, class B>
auto converted_slot(const char* op, const AnyTensor& tensor, const B& backend) {
  // Options hold a tensor as a handle does, so the op that takes them sees its values as they are now.
  Binding binding = Internals::bound(tensor).binding;
  binding.version = write_log_of(*binding.storage()).observe(false);
  auto leaf = bind_slot<LazyOf<Slot<U>, B>>(std::move(binding), tensor.shape(), backend);
  if constexpr (std::is_same_v<U, T>) {
    return leaf;
  } else {
    return map_stage<false>(op, typed_as<T>(op, leaf), leaf.shape());
  }
}

/// `tensor` as one slot of T, provided that it holds one of the `Accepted` types. Without one, a 0-d `fallback`.
template <class T, class... Accepted, class B>
auto slot_or(const char* op, const char* field, const AnyTensor& tensor, T fallback, const B& backend) {
  using Result = LazyOf<
      Slot<T>, B,
      Union<TypeSet<MapStage<Constant<T>>>, StagesOf<decltype(converted_slot<T, Accepted>(op, tensor, backend))>...>>;
  if (!tensor.defined()) return retyped<Result>(map_stage<false>(op, constant<T>(fallback, backend), {}));
  const auto& held = Internals::bound(tensor);
  if (held.place != backend_traits<B>::name(backend)) {
    fail<ValueError>(op, field, " is on ", held.place, ", but the input is on ", backend_traits<B>::name(backend));
  }
  std::optional<Result> result;
  ((held.type == type_name<Accepted>()
        ? void(result = retyped<Result>(converted_slot<T, Accepted>(op, tensor, backend)))
        : void()),
   ...);
  if (!result) fail<ValueError>(op, field, " cannot be of type ", held.type);
  return *result;
}

/// A weight of a built-in floating type, as the type that values of T compute in.
template <class T, class B>
auto weight_or(const char* op, const char* field, const AnyTensor& tensor, double fallback, const B& backend) {
  using V = Compute<T>;
  return slot_or<V, float, double, half, bfloat16>(op, field, tensor, static_cast<V>(fallback),
                                                   place_of_results(backend));
}

}  // namespace detail

}  // namespace tensorkit
