#pragma once

#include <cstdint>
#include <cstring>
#include <type_traits>
#include <utility>

#include <tensorkit/core/backend.hpp>
#include <tensorkit/core/error.hpp>
#include <tensorkit/core/shape.hpp>
#include <tensorkit/core/type_list.hpp>
#include <tensorkit/core/view_map.hpp>
#include <tensorkit/ir/formula.hpp>
#include <tensorkit/ir/stage.hpp>
#include <tensorkit/tensor/sliced_values.hpp>
#include <tensorkit/tensor/views.hpp>

namespace tensorkit {
namespace detail {

struct Internals;
static_assert(are_mentioned<Cpu, Cuda>);

/// The run-time part of a formula.
template <int Slots, int Params>
struct Bound {
  Shape shape;
  Binding slots[Slots];
  Param params[Params == 0 ? 1 : Params] = {};

  // Every op makes and destroys several of these. Out of line, that takes far less time to compile.
  [[gnu::noinline]] explicit Bound(const Shape& extents) : shape(extents) {}
  [[gnu::noinline]] Bound(const Bound&) = default;
  [[gnu::noinline]] Bound(Bound&&) noexcept = default;
  [[gnu::noinline]] Bound& operator=(const Bound&) = default;
  [[gnu::noinline]] Bound& operator=(Bound&&) noexcept = default;
  [[gnu::noinline]] ~Bound() = default;
};

/// Each scalar operand is one of these, which has nothing to construct or destroy.
template <int Params>
struct Bound<0, Params> {
  static constexpr Binding* slots = nullptr;
  Shape shape;
  Param params[Params == 0 ? 1 : Params] = {};

  explicit Bound(const Shape& extents) : shape(extents) {}
};

template <class T>
void write_params(Param* params, const T& object) {
  static_assert(std::is_trivially_copyable_v<T> || is_extended_lambda<T>,
                "a functor or reducer travels to the kernel as bytes, so it must be trivially copyable: "
                "pass tensors as operands instead of capturing them");
  static_assert(alignof(T) <= 8 && sizeof(T) <= (is_extended_lambda<T> ? 64 : 128),
                "a functor or reducer may hold at most 128 bytes (an extended lambda 56), aligned to at most 8");
  if constexpr (params_of<T> > 0) std::memcpy(params, static_cast<const void*>(&object), sizeof(T));
}

[[gnu::noinline]] inline void view_in_place(Shape& shape, Binding* slots, int count, const Shape& wanted) {
  const Shape target = infer_shape("view", shape, wanted);
  for (int s = 0; s < count; ++s) slots[s].set_strides(target, viewed_strides(shape, slots[s].strides, target));
  shape = target;
}

/// Defined in tensor/build.hpp.
template <class E>
auto reshaped(const E& e, const Shape& shape);

/// Stands among the stage types of whatever reads a Var, in place of those that the Var has forgotten.
struct OfVar : MapStage<Constant<bool>> {};

template <class F, class Stages, std::uint32_t Tracked, bool FromReductions>
concept MakesVar = std::is_same_v<Stages, TypeSet<OfVar>> && std::is_same_v<F, Slot<typename F::value_type>> &&
                   Tracked == (Floating<typename F::value_type> ? 1 : 0) && !FromReductions;

/// Defined in autodiff/var.hpp.
template <class V, class E>
V erased(const E& e);

}  // namespace detail

/// A formula over tensors that has not been computed yet. It shares ownership of those tensors, and stands for the
/// values that they had when it was built. Hold one with `auto` or the concept Expression: its template arguments are
/// not part of the interface.
///
/// `Stages` has the type of every stage that its slots may lead to.
template <class F, class B, class Stages = detail::TypeSet<>, std::uint32_t Tracked = 0, bool FromReductions = false>
class Lazy : public ExpressionMembers<Lazy<F, B, Stages, Tracked, FromReductions>> {
 public:
  using value_type = typename F::value_type;
  using backend_type = B;

  const Shape& shape() const { return bound_.shape; }
  const B& backend() const { return backend_; }

  /// Stays lazy. One extent may be -1.
  auto reshape(const Shape& shape) const { return detail::reshaped(*this, shape); }

  /// Like reshape, but a ShapeError unless every tensor that is read can be viewed so.
  Lazy view(const Shape& shape) const {
    Lazy result = *this;
    detail::view_in_place(result.bound_.shape, result.bound_.slots, slot_count, shape);
    return result;
  }

  /// A Var without elements.
  Lazy()
    requires detail::MakesVar<F, Stages, Tracked, FromReductions>
      : Lazy(Shape{0}, B{}) {
    bound_.slots[0].strides = bound_.shape;
    bound_.slots[0].size = sizeof(value_type);
  }

  /// Any tensor or expression converts to a Var.
  template <Expression E>
    requires detail::MakesVar<F, Stages, Tracked, FromReductions>
  Lazy(const E& e) : Lazy(detail::erased<Lazy>(e)) {}

  Lazy(const Lazy&) = default;
  Lazy(Lazy&&) noexcept = default;
  Lazy& operator=(const Lazy&) & = default;
  Lazy& operator=(Lazy&&) & noexcept = default;
  ~Lazy() = default;

  template <Expression E>
    requires(!detail::MakesVar<F, Stages, Tracked, FromReductions>)
  void operator=(const E&) & {
    static_assert(detail::never<E>,
                  "each formula has a type of its own: declare a value that changes, as in a loop, as a tk::Var");
  }

  template <class T>
  void operator=(const T&) && {
    static_assert(detail::never<T>,
                  "an expression has no memory to write to: use assign on a tensor, or index_put for x[i] = v");
  }

  template <class T>
  void assign(const T& /*values*/) const {
    static_assert(detail::never<T>,
                  "an expression has no memory to write to: for x[i] = v, use x.assign(index_put(x, i, v))");
  }

 private:
  friend struct detail::Internals;
  friend ExpressionMembers<Lazy>;
  static constexpr int slot_count = F::outline.slots;
  using Bound = detail::Bound<F::outline.slots, F::outline.params>;

  Lazy(const Shape& shape, const B& backend) : bound_(shape), backend_(backend) {}
  Lazy(const Bound& bound, const B& backend) : bound_(bound), backend_(backend) {}

  Lazy viewed(const detail::ViewMap& map) const {
    Lazy result = *this;
    constexpr bool is_costly = detail::is_costly_to_move(F::outline, Tracked);
    detail::view_formula(map, result.bound_.shape, result.bound_.slots, F::outline, is_costly);
    return result;
  }

  Bound bound_;
  B backend_;
};

namespace detail {

/// The only way that the library spells a new Lazy. nvcc remembers the aliases that a template argument was spelled
/// through, and walks their arguments in turn, which takes time exponential in an expression's depth. `Self` and
/// `Plain` name a type afresh, so whatever becomes part of a formula, a stage or an expression's type goes through
/// them.
template <class F, class B, class Stages = TypeSet<>, std::uint32_t Tracked = 0, bool FromReductions = false>
using LazyOf = Lazy<typename F::Self, typename Plain<B>::type, typename Stages::Self, Tracked, FromReductions>;

template <class E>
struct Parts;

template <class F, class B, class S, std::uint32_t Tracked, bool FromReductions>
struct Parts<Lazy<F, B, S, Tracked, FromReductions>> {
  using Self = Lazy<F, B, S, Tracked, FromReductions>;
  using Formula = F;
  using Stages = S;
  /// The slots that depend on a variable being differentiated.
  static constexpr std::uint32_t tracked = Tracked;
  /// Whether every slot is the result of a reduction, so that the values are probably few and about to be broadcast.
  static constexpr bool from_reductions = FromReductions;
};

template <class E>
inline constexpr bool is_var = false;

template <class F, class B, class S, std::uint32_t Tracked, bool FromReductions>
inline constexpr bool is_var<Lazy<F, B, S, Tracked, FromReductions>> = MakesVar<F, S, Tracked, FromReductions>;

template <class E>
concept IsVar = is_var<E>;

/// The library's own way in to tensors and expressions.
struct Internals {
  template <class E, class... Arguments>
  static E make(Arguments&&... arguments) {
    return E(std::forward<Arguments>(arguments)...);
  }

  template <class E>
  static auto& bound(E& e) {
    return e.bound_;
  }

  template <class T>
  static const auto& storage(const T& tensor) {
    return *tensor.storage_;
  }

  /// The first element. Unlike `data()`, this does not tell the memory that others may reach it by address.
  template <class T>
  static auto* data(const T& tensor) {
    return tensor.data_;
  }
};

template <class E>
typename Parts<E>::Self blank(const Shape& shape, const typename E::backend_type& backend) {
  return Internals::make<E>(shape, backend);
}

template <class E>
FormulaData data_of(const E& e) {
  const auto& bound = Internals::bound(e);
  return {bound.shape, bound.slots, bound.params};
}

/// An expression whose formula is one slot.
template <class E>
auto bind_slot(Binding binding, const Shape& shape, const typename E::backend_type& backend) {
  auto result = blank<E>(shape, backend);
  Internals::bound(result).slots[0] = std::move(binding);
  return result;
}

/// The slots and parameters of `e` under another type, whose formula numbers them alike.
template <class To, class E>
auto retyped(const E& e) {
  return Internals::make<typename Parts<To>::Self>(Internals::bound(e), e.backend());
}

}  // namespace detail
}  // namespace tensorkit
