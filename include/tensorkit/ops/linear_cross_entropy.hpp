#pragma once

// cross_entropy(linear(x, weight), target) without the whole matrix of logits, which for a language model is by far its
// largest array. The rows go through in chunks. While a chunk's logits are at hand they are overwritten by their own
// gradient, which at once gives that chunk's part of the other two, so no logit is computed twice.

#include <array>
#include <cstdint>
#include <type_traits>

#include <tensorkit/autodiff/grad.hpp>
#include <tensorkit/autodiff/var.hpp>
#include <tensorkit/ops/class_loss.hpp>
#include <tensorkit/ops/linear.hpp>
#include <tensorkit/tensor/engine.hpp>

namespace tensorkit {

struct LinearCrossEntropyOptions {
  std::int64_t ignore_index = -100;
  Reduction reduction = Reduction::mean;
  double label_smoothing = 0;
};

namespace detail {

/// Writes each row's loss, and then perhaps the gradients of the input and the weight, given each loss's cotangent.
template <class T>
struct ChunkedLogits {
  using V = Compute<T>;
  /// Fewer rows would leave BLAS slow, and more logits would save no time.
  static constexpr std::int64_t min_rows = 128;
  static constexpr std::int64_t max_logits = std::int64_t{1} << 29;
  static constexpr std::int64_t chunks = 8;

  ArrayLayout<2> input;
  ArrayLayout<2> weight;
  ArrayLayout<1> target;
  ArrayLayout<1> cotangent;
  std::int64_t ignore_index;
  double label_smoothing;
  std::int64_t has_gradients;

  std::int64_t input_gradient_at() const { return round_up(input.extent[0] + 1, engine_alignment); }
  std::int64_t weight_gradient_at() const {
    return input_gradient_at() + round_up(input.shape().numel(), engine_alignment);
  }
  std::int64_t size() const {
    return has_gradients != 0 ? weight_gradient_at() + weight.shape().numel() : input_gradient_at();
  }

  template <class B>
  void run(const B& backend, void* result, void* inputs, void* weights, void* targets, void* cotangents) const {
    const std::int64_t count = input.extent[0];
    const std::int64_t classes = weight.extent[0];
    const Tensor<T, B> x = tensor_at<T>(inputs, input, backend);
    const Tensor<T, B> w = with_aligned_count(tensor_at<T>(weights, weight, backend));
    const Tensor<V, B> out = from_blob(static_cast<V*>(result), {size()}, backend);
    const auto part = [&](std::int64_t at, const Shape& shape) { return out.narrow(0, at, shape.numel()).view(shape); };
    if (count == 0 && has_gradients != 0) part(weight_gradient_at(), weight.shape()).assign(0);

    const std::int64_t wanted = min(round_up(divide_up(count, chunks), min_rows), max_logits / max(classes, 1));
    const Tensor<T, B> buffer = empty<T>({min(max(wanted, min_rows), count), w.size(0)}, backend);
    for (std::int64_t first = 0; first < count; first += buffer.size(0)) {
      const std::int64_t length = min(buffer.size(0), count - first);
      const auto rows = [&](const auto& tensor) { return tensor.narrow(0, first, length); };
      const Tensor<T, B> padded = buffer.narrow(0, 0, length);
      const Tensor<T, B> logits = padded.narrow(1, 0, classes);
      padded.assign(matmul(rows(x), w.transpose(0, 1)));
      const auto losses = [&, own = rows(tensor_at<std::int64_t>(targets, target, backend))](const auto& z) {
        return cross_entropy(
            z, own, {.ignore_index = ignore_index, .reduction = Reduction::none, .label_smoothing = label_smoothing});
      };
      assign(tie(rows(out), logits), losses(logits),
             vjp(losses, rows(tensor_at<V>(cotangents, cotangent, backend)), logits));
      if (has_gradients == 0) continue;
      rows(part(input_gradient_at(), input.shape())).assign(matmul(padded, w));
      const Tensor<V, B> total = part(weight_gradient_at(), weight.shape());
      const auto term = matmul(padded.transpose(0, 1), rows(x)).narrow(0, 0, classes);
      first == 0 ? total.assign(term) : total += term;
    }
  }

 private:
  /// cuBLAS is several times slower on 16-bit rows of odd length, as those of GPT-2's logits are. Zeros pad the weight.
  template <class B>
  static Tensor<T, B> with_aligned_count(const Tensor<T, B>& w) {
    if (!std::is_same_v<B, Cuda> || w.size(0) % 8 == 0) return w;
    const Tensor<T, B> padded = zeros<T>({round_up(w.size(0), 64), w.size(1)}, w.backend());
    padded.narrow(0, 0, w.size(0)).assign(w);
    return padded;
  }
};

template <class T, class B>
Var<T, B> cross_entropy_of_products(const char* op, const Var<T, B>& x, const Var<T, B>& weight,
                                    const FixedVar<std::int64_t, B>& target, const LinearCrossEntropyOptions& options) {
  using V = Compute<T>;
  using Job = ChunkedLogits<T>;
  const B backend = x.backend();
  const auto run = [=, x = detached(x), weight = detached(weight)](const FixedVar<V, B>& cotangent,
                                                                   bool has_gradients) {
    const Job job{layout_of<2>(x),      layout_of<2>(weight),    layout_of<1>(target), layout_of<1>(cotangent),
                  options.ignore_index, options.label_smoothing, has_gradients};
    const Binding all = job_stage<V>(op, job, job.size(), x, weight, target, cotangent);
    return std::pair{job, bind_slot<FixedVar<V, B>>(all, {job.size()}, backend)};
  };
  // The losses of a total share one cotangent, so the gradients can be found beforehand and be scaled by it.
  const bool is_total = options.reduction != Reduction::none;
  const auto one = fixed_var<V>(constant<V>(1, backend));
  const auto first = run(one.expand(target.shape()),
                         is_total && (is_tracked(*data_of(x).slots) || is_tracked(*data_of(weight).slots)));
  const auto losses = first.second.narrow(0, 0, target.numel());
  const auto divisor = options.reduction == Reduction::mean ? fixed_var<V>(sum(target != options.ignore_index)) : one;
  const auto rule = [=, shapes = std::array{x.shape(), weight.shape()}](const FixedVar<T, B>& grad) {
    const auto [job, all] = is_total ? first : run(fixed_var<V>(grad), true);
    const auto factor = is_total ? fixed_var<V>(grad / divisor) : one;
    const auto scaled = [&, &all = all](std::int64_t at, const Shape& shape) {
      return fixed_var<T>(chained(all.narrow(0, at, shape.numel()).view(shape), factor));
    };
    return std::array{scaled(job.input_gradient_at(), shapes[0]), scaled(job.weight_gradient_at(), shapes[1])};
  };
  return with_gradients<T, B>(is_total ? fixed_var<T>(sum(losses) / divisor) : fixed_var<T>(losses),
                              std::array{x, weight}, rule);
}

}  // namespace detail

/// `cross_entropy` of `linear(x, weight)` along its last dimension, with about an eighth of the logits in memory at a
/// time. The target has a class for each row of `x`.
template <Expression X, Expression W, Expression Target>
auto linear_cross_entropy(const X& x, const W& weight, const Target& target,
                          const LinearCrossEntropyOptions& options = {}) {
  using namespace detail;
  using T = typename Plain<Common<X, W>>::type;
  using B = typename Plain<typename X::backend_type>::type;
  constexpr const char* op = "linear_cross_entropy";
  static_assert(Floating<T>, "the input and the weight of linear_cross_entropy must be floating");
  require_same_backend(op, backend_of(x, weight, target), place_of_results(weight.backend()));
  require_same_backend(op, backend_of(x), place_of_results(target.backend()));
  require_weight_fits(op, x.shape(), weight.shape());
  if (target.shape() != reduced_shape(x.shape(), 1U << (x.dim() - 1), false))
    fail<ShapeError>(op, "a target of shape ", target.shape(), " does not fit an input of shape ", x.shape());
  require_smoothing(op, options.label_smoothing);
  loss_divisor(op, target.shape(), options.reduction);
  // The classes are checked in the plan, so that an update which meets a bad one leaves its target as it was.
  const auto given = typed_as<std::int64_t>(op, target);
  const auto counts = given != options.ignore_index;
  const Var<std::int64_t, B> classes =
      where(counts, checked(op, where(counts, target, 0), weight.size(0), IndexUse::cross_entropy), given);
  const Var<T, B> loss =
      cross_entropy_of_products<T, B>(op, as_rows(Var<T, B>(x)), weight, classes.view({target.numel()}), options);
  Var<T, B> result = options.reduction == Reduction::none ? loss.view(target.shape()) : loss;
  if constexpr (Tracked<X> || Tracked<W>) {
    return result;
  } else {
    return detached(result);
  }
}

}  // namespace tensorkit
