#pragma once

// Pooling, as reductions over windows of [channels, ...] or [batch, channels, ...].

#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <type_traits>
#include <utility>

#include <tensorkit/core/sliding.hpp>
#include <tensorkit/ops/extrema.hpp>
#include <tensorkit/ops/indexing.hpp>
#include <tensorkit/ops/reduction.hpp>
#include <tensorkit/ops/resampling.hpp>
#include <tensorkit/ops/spatial.hpp>

namespace tensorkit {
namespace detail {

/// The windows along the last N dimensions.
template <std::size_t N>
class Pooling {
 public:
  Pooling(const char* op, const Shape& shape, const PerDim& size, const PerDim& step, const PerDim& padding,
          const PerDim& dilation, bool ceil_mode)
      : first_(shape.size() - rank) {
    require_images(op, shape, rank);
    int d = 0;
    for (Sliding& along : along_) {
      along = {shape[first_ + d], size.get(op, "kernel_size", d, rank, 1),
               (step.empty() ? size : step).get(op, "stride", d, rank, 1), padding.get(op, "padding", d, rank, 0),
               dilation.get(op, "dilation", d, rank, 1)};
      if (along.padding > along.size / 2)
        fail<ValueError>(op, "the padding ", along.padding, " is more than half of the kernel_size ", along.size);
      along.count_windows(op, ceil_mode);
      is_padded_ |= along.padding > 0 || along.overhang() > 0;
      ++d;
    }
  }

  /// `reduce(windows, the dimensions within a window)`, where the padding has the value `filling`.
  template <class E, class S, class Reduce>
  auto reduced(const char* op, const E& e, S filling, const Reduce& reduce) const {
    const auto with_padding = [&] {
      const auto whole = padded(e, filling, std::make_index_sequence<2 * N>{});
      // A GPU has a kernel for padded windows. A CPU pads whole rows much faster than single windows.
      if constexpr (std::is_same_v<typename E::backend_type, Cpu>) {
        return reduced_unpadded(
            with_pullback(map_stage<false>(op, whole, whole.shape(), Keep::in_memory), whole, PassCotangent{}), reduce);
      } else {
        return reduced_unpadded(whole, reduce);
      }
    };
    return either(is_padded_, with_padding, [&] { return reduced_unpadded(lazy(op, e), reduce); });
  }

  /// The same for a tensor that has any padding already.
  template <class E, class Reduce>
  auto reduced_unpadded(E e, const Reduce& reduce) const {
    int d = first_;
    for (const Sliding& along : along_) e = along.windows_of(e, d++);
    return as_any_slot(reduce(e, Over{first_members(rank) << d, false}));
  }

  std::int64_t window_size() const {
    std::int64_t size = 1;
    for (const Sliding& along : along_) size *= along.size;
    return size;
  }

  bool has_whole_windows(bool counts_padding) const {
    bool are_whole = counts_padding || !is_padded_;
    for (const Sliding& along : along_) are_whole &= along.overhang() <= along.padding;
    return are_whole;
  }

  /// The number of elements in each window, over the dimensions from D on.
  template <std::size_t D = 0, class B>
  auto window_sizes(bool counts_padding, const B& backend) const {
    const Sliding& along = along_[D];
    const std::int64_t margin = counts_padding ? along.padding : 0;
    const auto start = counting(rank, D, along.count, 0, backend) * along.step - along.padding;
    const auto own = minimum(start + along.size, along.extent + margin) - maximum(start, -margin);
    if constexpr (D + 1 == N) {
      return own;
    } else {
      return own * window_sizes<D + 1>(counts_padding, backend);
    }
  }

 private:
  static constexpr int rank = N;

  template <class E, class S, std::size_t... I>
  auto padded(const E& e, S filling, std::index_sequence<I...> /*sides*/) const {
    const Extent amounts[] = {
        (I % 2 == 0 ? along_[N - 1 - I / 2].padding : max(along_[N - 1 - I / 2].overhang(), 0))...};
    return pad(e, amounts, PadMode::constant, filling);
  }

  std::array<Sliding, N> along_;
  int first_;
  bool is_padded_ = false;
};

/// The maximum, whose gradient all goes to the first element that has it.
struct FirstGreatest {
  const char* op;

  template <class E>
  auto operator()(const E& e, Over window) const {
    using T = typename E::value_type;
    const auto rule = [op = op, window]<class X>(const auto& grad, const X& x, const auto&) {
      const Shape shape = reduced_shape(x.shape(), ~window.dims, true);
      const auto places = positions(shape, row_major_strides(shape), 0, x.backend());
      return where(places == index_of_extreme<true>(op, x, window.kept()), grad, 0);
    };
    return reduce_with<T>(op, Extreme<Compute<T>, true>{}, e, window, rule);
  }
};

struct SumDividedBy {
  const char* op;
  double divisor;

  template <class E>
  auto operator()(const E& e, Over window) const {
    using V = Compute<typename E::value_type>;
    return sum_divided(op, PlainMean<V>{static_cast<V>(divisor)}, e, window, divisor);
  }
};

template <std::size_t N, class E>
auto max_pooled(const char* op, const E& e, const Pooling<N>& pooling) {
  return pooling.reduced(op, e, worst<Compute<typename E::value_type>, true>, FirstGreatest{op});
}

template <std::size_t N, class E>
auto average_pooled(const char* op, const E& e, const Pooling<N>& pooling, bool counts_padding,
                    std::optional<std::int64_t> divisor) {
  using T = AtLeastFloating<typename E::value_type>;
  if (divisor == 0) fail<ValueError>(op, "divisor_override must not be 0");
  if (pooling.has_whole_windows(counts_padding)) divisor = divisor.value_or(pooling.window_size());
  const auto total =
      pooling.reduced(op, typed_as<T>(op, e), 0, SumDividedBy{op, static_cast<double>(divisor.value_or(1))});
  const auto divided = [&] {
    const auto sizes = typed_as<Compute<T>>(op, pooling.window_sizes(counts_padding, e.backend()));
    return staged(op, typed_as<T>(op, total / map_stage<false>(op, sizes, sizes.shape(), Keep::in_memory)));
  };
  return either(divisor.has_value(), [&] { return total; }, divided);
}

/// Equal windows are a view, which `reduce(size of a window)` takes. Others go through `resample(e, dim, boxes)`. It is
/// faster to begin with the outer dimensions, but only the order `from_last` finds the first of equal maxima.
template <std::size_t N, class E, class Reduce, class Resample>
auto adaptively_pooled(const char* op, const E& e, const PerDim& output_size, bool from_last, const Reduce& reduce,
                       const Resample& resample) {
  require_images(op, e.shape(), N);
  Shape counts;
  Shape window;
  bool is_even = true;
  for (int d = 0; d < int{N}; ++d) {
    const std::int64_t extent = e.size(d - int{N});
    if (extent == 0) fail<ShapeError>(op, "shape ", e.shape(), " has an empty spatial dimension");
    counts.push_back(output_size.get(op, "output_size", d, N, 1));
    window.push_back(extent / counts[d]);
    is_even &= extent % counts[d] == 0;
  }
  const auto step = [&](const auto& x, std::int64_t number) {
    const auto spatial = static_cast<int>(from_last ? int{N} - 1 - number : number);
    const int d = e.dim() - int{N} + spatial;
    return resample(x, d, Resampling{Filter::box, e.size(d), counts[spatial]});
  };
  return either(
      is_even,
      [&] {
        return Pooling<N>(op, e.shape(), window, {}, 0, 1, false).reduced_unpadded(lazy(op, e), reduce(window.numel()));
      },
      [&] { return iterated(e, N, step); });
}

template <std::size_t N, class E>
auto adaptively_max_pooled(const char* op, const E& e, const PerDim& output_size) {
  return adaptively_pooled<N>(
      op, e, output_size, Tracked<E>, [&](std::int64_t /*size*/) { return FirstGreatest{op}; },
      [&](const auto& x, int dim, const Resampling& boxes) {
        return FirstGreatest{op}(taps_of(op, x, dim, boxes), {1U << x.dim(), false});
      });
}

template <std::size_t N, class E>
auto adaptively_average_pooled(const char* op, const E& e, const PerDim& output_size) {
  return adaptively_pooled<N>(
      op, typed_as<AtLeastFloating<typename E::value_type>>(op, e), output_size, false,
      [&](std::int64_t size) { return SumDividedBy{op, static_cast<double>(size)}; },
      [&](const auto& x, int dim, const Resampling& boxes) { return filtered(op, x, dim, boxes); });
}

}  // namespace detail

/// The maximum of each window. The stride is the size of a window unless it is given.
template <Expression E>
auto max_pool1d(const E& e, const PerDim& kernel_size, const PerDim& stride = {}, const PerDim& padding = 0,
                const PerDim& dilation = 1, bool ceil_mode = false) {
  constexpr const char* op = "max_pool1d";
  return detail::max_pooled<1>(op, e, {op, e.shape(), kernel_size, stride, padding, dilation, ceil_mode});
}

template <Expression E>
auto max_pool2d(const E& e, const PerDim& kernel_size, const PerDim& stride = {}, const PerDim& padding = 0,
                const PerDim& dilation = 1, bool ceil_mode = false) {
  constexpr const char* op = "max_pool2d";
  return detail::max_pooled<2>(op, e, {op, e.shape(), kernel_size, stride, padding, dilation, ceil_mode});
}

template <Expression E>
auto max_pool3d(const E& e, const PerDim& kernel_size, const PerDim& stride = {}, const PerDim& padding = 0,
                const PerDim& dilation = 1, bool ceil_mode = false) {
  constexpr const char* op = "max_pool3d";
  return detail::max_pooled<3>(op, e, {op, e.shape(), kernel_size, stride, padding, dilation, ceil_mode});
}

/// The mean of each window.
template <Expression E>
auto avg_pool1d(const E& e, const PerDim& kernel_size, const PerDim& stride = {}, const PerDim& padding = 0,
                bool ceil_mode = false, bool count_include_pad = true) {
  constexpr const char* op = "avg_pool1d";
  return detail::average_pooled<1>(op, e, {op, e.shape(), kernel_size, stride, padding, 1, ceil_mode},
                                   count_include_pad, {});
}

template <Expression E>
auto avg_pool2d(const E& e, const PerDim& kernel_size, const PerDim& stride = {}, const PerDim& padding = 0,
                bool ceil_mode = false, bool count_include_pad = true,
                std::optional<std::int64_t> divisor_override = {}) {
  constexpr const char* op = "avg_pool2d";
  return detail::average_pooled<2>(op, e, {op, e.shape(), kernel_size, stride, padding, 1, ceil_mode},
                                   count_include_pad, divisor_override);
}

template <Expression E>
auto avg_pool3d(const E& e, const PerDim& kernel_size, const PerDim& stride = {}, const PerDim& padding = 0,
                bool ceil_mode = false, bool count_include_pad = true,
                std::optional<std::int64_t> divisor_override = {}) {
  constexpr const char* op = "avg_pool3d";
  return detail::average_pooled<3>(op, e, {op, e.shape(), kernel_size, stride, padding, 1, ceil_mode},
                                   count_include_pad, divisor_override);
}

/// The maximum of each of `output_size` windows, which together cover the input.
template <Expression E>
auto adaptive_max_pool1d(const E& e, const PerDim& output_size) {
  return detail::adaptively_max_pooled<1>("adaptive_max_pool1d", e, output_size);
}

template <Expression E>
auto adaptive_max_pool2d(const E& e, const PerDim& output_size) {
  return detail::adaptively_max_pooled<2>("adaptive_max_pool2d", e, output_size);
}

template <Expression E>
auto adaptive_max_pool3d(const E& e, const PerDim& output_size) {
  return detail::adaptively_max_pooled<3>("adaptive_max_pool3d", e, output_size);
}

/// The mean of each of `output_size` windows, which together cover the input.
template <Expression E>
auto adaptive_avg_pool1d(const E& e, const PerDim& output_size) {
  return detail::adaptively_average_pooled<1>("adaptive_avg_pool1d", e, output_size);
}

template <Expression E>
auto adaptive_avg_pool2d(const E& e, const PerDim& output_size) {
  return detail::adaptively_average_pooled<2>("adaptive_avg_pool2d", e, output_size);
}

template <Expression E>
auto adaptive_avg_pool3d(const E& e, const PerDim& output_size) {
  return detail::adaptively_average_pooled<3>("adaptive_avg_pool3d", e, output_size);
}

}  // namespace tensorkit
