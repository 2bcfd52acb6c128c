#pragma once

#include <tensorkit/core/element.hpp>

#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wattributes"

namespace tensorkit::detail {

/// The part of a formula's context that makes a value one scalar.
struct ScalarLanes {
  using Lanes = ScalarLanes;

  template <class T>
  using Value = T;

  template <class T>
  __attribute__((host, device)) static T splat(T value) {
    return value;
  }

  template <class Op, class... Vs>
  __attribute__((host, device)) static auto apply(const Op& op, Vs... values) {
    return static_cast<Compute<decltype(op(values...))>>(op(values...));
  }

  __attribute__((host, device)) static bool active() { return true; }
};

}  // namespace tensorkit::detail

#pragma GCC diagnostic pop
