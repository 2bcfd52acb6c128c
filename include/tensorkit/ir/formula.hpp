#pragma once

// Formulas: pointwise trees that exist only as types. A formula reads numbered slots, which the plan binds to tensors
// or to the results of other stages, and numbered parameters, which hold its scalars and the state of its functors.
// Both are numbered depth first.
//
// `evaluate<S, W>(context)` computes a node whose first slot is S and first parameter W. The context belongs to a back
// end, and decides how many lanes a value has:
//
//   Value<T>                 the lanes
//   splat(scalar)            the same value in each lane
//   apply(op, values...)     a functor, lane by lane
//   read<Stored, Slot>()     the elements of a slot
//   position<Slot>()         the numbers of a slot that has no memory
//   active()                 the lanes that may touch memory or report a bad index
//   parameters, fault

#include <array>
#include <cstddef>
#include <cstdint>
#include <type_traits>

#include <tensorkit/core/element.hpp>
#include <tensorkit/core/hash.hpp>
#include <tensorkit/ir/op.hpp>
#include <tensorkit/math/math.hpp>

#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wattributes"
#if defined(__clang__)
#pragma clang attribute push(__attribute__((always_inline)), apply_to = function)
#endif

namespace tensorkit::detail {

struct alignas(8) Param {
  unsigned char bytes[8];
};

inline Hash mixed(Hash hash, const Param* params, int count) {
  for (int w = 0; w < count; ++w) hash = mixed(hash, math::bit_cast<Hash>(params[w]));
  return hash;
}

/// A lambda that nvcc's --extended-lambda wraps. Its size differs between the host and the device.
template <class T>
inline constexpr bool is_extended_lambda =
#if defined(__NVCC__) && defined(__CUDACC_EXTENDED_LAMBDA__)
    __nv_is_extended_host_device_lambda_closure_type(T);
#else
    false;
#endif

template <class T>
inline constexpr int params_of = is_extended_lambda<T> ? 8
                                 : std::is_empty_v<T>  ? 0
                                                       : static_cast<int>((sizeof(T) + 7) / 8);

/// The object that starts at a parameter. For an empty type any address serves.
template <class T>
__attribute__((host, device)) const T& object_at(const Param* param) {
  return *reinterpret_cast<const T*>(param);
}

/// What kernels and the planner need to know of a formula without walking it.
struct Outline {
  int slots = 0;
  int params = 0;
  std::uint32_t positions = 0;  // slots read with position()
  std::uint32_t uniform = 0;    // slots that are probably constant along a row
  std::uint64_t log_sizes = 0;  // two bits for each slot
  int widest = 1;               // bytes, over all values
  int narrowest = 8;            // bytes, over the slots in memory
  int cost = 0;                 // instructions for each element, roughly
  bool can_fault = false;
  bool fetches = false;        // reads memory at computed addresses
  bool one_at_a_time = false;  // gains nothing from lanes
  bool has_effects = false;    // each element must be evaluated exactly once

  constexpr Outline operator+(const Outline& next) const {
    return {.slots = slots + next.slots,
            .params = params + next.params,
            .positions = positions | (next.positions << slots),
            .uniform = uniform | (next.uniform << slots),
            .log_sizes = log_sizes | (next.log_sizes << (2 * slots)),
            .widest = widest > next.widest ? widest : next.widest,
            .narrowest = narrowest < next.narrowest ? narrowest : next.narrowest,
            .cost = cost + next.cost,
            .can_fault = can_fault || next.can_fault,
            .fetches = fetches || next.fetches,
            .one_at_a_time = one_at_a_time || next.one_at_a_time,
            .has_effects = has_effects || next.has_effects};
  }
};

/// Elements in memory as `Stored`, which stand for values of T: the results of 16-bit stages are kept as float.
template <class Stored, class T = Stored, bool Uniform = false>
struct Slot {
  using Self = Slot;
  using value_type = T;
  template <class U>
  using As = Slot<Stored, U, Uniform>;
  static constexpr Outline outline{.slots = 1,
                                   .uniform = Uniform,
                                   .log_sizes = static_cast<unsigned>(__builtin_ctz(sizeof(Stored))),
                                   .widest = sizeof(Compute<T>),
                                   .narrowest = sizeof(Stored)};

  template <int S, int, class Context>
  __attribute__((host, device)) static auto evaluate(const Context& context) {
    return context.template read<Stored, S>();
  }
};

/// A slot with strides but no memory: its value is the offset that an element would have.
template <class T = std::int64_t>
struct Position {
  using Self = Position;
  using value_type = T;
  template <class U>
  using As = Position<U>;
  static constexpr Outline outline{.slots = 1, .positions = 1, .log_sizes = 3, .widest = 8};

  template <int S, int, class Context>
  __attribute__((host, device)) static auto evaluate(const Context& context) {
    return context.template position<S>();
  }
};

template <class T>
struct Constant {
  using Self = Constant;
  using value_type = T;
  template <class U>
  using As = Constant<U>;
  static constexpr Outline outline{.params = 1, .widest = sizeof(Compute<T>)};

  template <int, int W, class Context>
  __attribute__((host, device)) static auto evaluate(const Context& context) {
    return Context::splat(object_at<Compute<T>>(context.params + W));
  }
};

/// A node and where its slots and parameters begin, counted from its parent's.
template <class Node, int S, int W>
struct Placed {
  using type = Node;
  static constexpr int slot = S;
  static constexpr int param = W;
};

template <class... Children>
struct Placement {};

template <class Done, int S, int W, class... Nodes>
struct Place : std::type_identity<Done> {};

template <class... Done, int S, int W, class Node, class... Nodes>
struct Place<Placement<Done...>, S, W, Node, Nodes...>
    : Place<Placement<Done..., Placed<Node, S, W>>, S + Node::outline.slots, W + Node::outline.params, Nodes...> {};

/// A functor that passes its one operand on, and reports a value that is not valid. `reporter(fault)` gives the functor
/// that does so, which also takes the lanes that are active.
template <class Op>
concept ChecksValues = requires { Op::reporter(nullptr); };

/// A functor of other nodes. Its state comes before their parameters.
template <class T, class Op, class... Nodes>
struct Apply {
  using Self = Apply;
  using value_type = T;
  template <class U>
  using As = Apply<U, Op, Nodes...>;
  using Children = typename Place<Placement<>, 0, params_of<Op>, Nodes...>::type;
  static constexpr Outline outline = (Outline{.params = params_of<Op>,
                                              .widest = sizeof(Compute<T>),
                                              .cost = cost_of_op<Op>(),
                                              .can_fault = ChecksValues<Op>,
                                              .one_at_a_time = requires { Op::one_at_a_time; },
                                              .has_effects = requires { Op::has_effects; }} +
                                      ... + Nodes::outline);

  template <int S, int W, class Context>
  __attribute__((host, device)) static auto evaluate(const Context& context) {
    return evaluate<S, W>(context, Children{});
  }

 private:
  template <int S, int W, class Context, class... Child>
  __attribute__((host, device)) static auto evaluate(const Context& context, Placement<Child...>) {
    if constexpr (ChecksValues<Op>) {
      return Context::apply(Op::reporter(context.fault),
                            Child::type::template evaluate<S + Child::slot, W + Child::param>(context)...,
                            context.active());
    } else {
      return Context::apply(object_at<Op>(context.params + W),
                            Child::type::template evaluate<S + Child::slot, W + Child::param>(context)...);
    }
  }
};

template <class To>
struct Convert : PointwiseOp {
  static constexpr bool is_linear = true;
  static constexpr std::array<std::uint32_t, 1> gradient_reads{0};

  template <class V>
  __attribute__((host, device)) auto operator()(V x) const {
    return math::convert<To>(x);
  }

  template <class G, class V>
  __attribute__((host, device)) V backward(G grad, G /*y*/, V /*x*/) const {
    return math::convert<math::Scalar<V>>(grad);
  }
};

/// Whether a formula only passes one slot on.
template <class F>
inline constexpr bool is_slot = false;

template <class Stored, class T, bool Uniform>
inline constexpr bool is_slot<Slot<Stored, T, Uniform>> = true;

}  // namespace tensorkit::detail

#if defined(__clang__)
#pragma clang attribute pop
#endif
#pragma GCC diagnostic pop
