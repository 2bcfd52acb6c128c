#pragma once

// The plain forms (backend/cpu/plain_form.hpp) of the formulas that differentiate.

#include <cstdint>
#include <cstring>

#include <tensorkit/autodiff/backward.hpp>
#include <tensorkit/autodiff/pruning.hpp>
#include <tensorkit/backend/cpu/plain_form.hpp>

namespace tensorkit::detail::cpu {

/// Its slots stay, since one of them may receive a gradient, but they cease to be positions.
template <class T, int Slots, int Params>
struct PlainForm<Unread<T, Slots, Params>> {
  using type = Unread<T, Slots, 0, false>;

  static constexpr std::uint32_t renumbered(std::uint32_t slots) { return slots; }

  template <int S, int W, int To, int Next, class Context>
  static void describe(const Context& /*context*/, [[maybe_unused]] Segment& segment) {
    for (int s = To; s < To + Slots; ++s) {
      segment.starts[s] = address_of(zero_element);
      segment.strides[s] = 0;
    }
  }
};

template <class T, class F, std::uint32_t Wanted, class G>
struct PlainForm<Backward<T, F, Wanted, G>> {
  using Node = Backward<T, F, Wanted, G>;
  using type = Backward<T, typename PlainForm<F>::type::Self, PlainForm<F>::renumbered(Wanted),
                        typename PlainForm<G>::type::Self>;

  template <int S, int W, int To, int Next, class Context>
  static void describe(const Context& context, Segment& segment) {
    static_assert(S == 0 && W == 0);
    const std::uint32_t chosen = PlainForm<F>::renumbered(object_at<std::uint32_t>(context.params));
    std::memcpy(segment.params, &chosen, sizeof(chosen));
    PlainForm<F>::template describe<0, 1, 0, 1>(context, segment);
    PlainForm<G>::template describe<Node::cotangent_slot, Node::cotangent_param, type::cotangent_slot,
                                    type::cotangent_param>(context, segment);
  }
};

}  // namespace tensorkit::detail::cpu
