#pragma once

// Every op: those of ops/pointwise_table.hpp, and the rest below. A row is a PyTorch expression in the names of
// cases.py, and the same in tensorkit. Random sources are left out, since their numbers are not PyTorch's.

#include <cstddef>
#include <optional>
#include <tuple>

#include <tensorkit/matmul.hpp>
#include <tensorkit/sort.hpp>

#include "differential/rows.hpp"
#include "ops/pointwise_table.hpp"

namespace differential {

// clang-format off
template <class Enter>
void sums(const Enter& enter) {
  enter(
    row<any>("sum(a, dims, keep)", [](auto& x, auto a) { return tk::sum(a, x.dims, x.keep); }),
    row<any>("nansum(a, dims, keep)", [](auto& x, auto a) { return tk::nansum(a, x.dims, x.keep); }),
    row<any>("prod(a, dim, keep)", [](auto& x, auto a) { return tk::prod(a, x.dim, x.keep); }),
    row<any>("mean(a, dims, keep)", [](auto& x, auto a) { return tk::mean(a, x.dims, x.keep); }),
    row<any>("nanmean(a, dims, keep)", [](auto& x, auto a) { return tk::nanmean(a, x.dims, x.keep); }),
    row<any>("var(a, dims, keepdim=keep)", [](auto& x, auto a) { return tk::var(a, x.dims, x.keep); }),
    row<any>("std(a, dims, correction=0)", [](auto& x, auto a) { return tk::stddev(a, x.dims, {.correction = 0}); }),
    row<any>("var_mean(a, dims)[1]", [](auto& x) { return std::get<1>(tk::var_mean(x.a, x.dims)); }),
    row<any>("logsumexp(a, dim, keep)", [](auto& x, auto a) { return tk::logsumexp(a, x.dim, x.keep); }),
    row<any>("vector_norm(a, order, dims, keep)", [](auto& x, auto a) { return tk::norm(a, x.order, x.dims, x.keep); }),
    row<any>("dot(a, b)", [](auto&, auto a, auto b) { return tk::dot(a, b); }),
    row<any>("count_nonzero(a, dims)", [](auto& x) { return tk::count_nonzero(x.a, x.dims); }));
}

template <class Enter>
void extrema(const Enter& enter) {
  enter(
    row<any>("amin(a, dims, keep)", [](auto& x, auto a) { return tk::amin(a, x.dims, x.keep); }),
    row<any>("amax(a, dims, keep)", [](auto& x, auto a) { return tk::amax(a, x.dims, x.keep); }),
    row<any>("aminmax(a, dim=dim)[1]", [](auto& x) { return std::get<1>(tk::aminmax(x.a, x.dim)); }),
    row<any>("argmin(a, dim, keep)", [](auto& x) { return tk::argmin(x.a, x.dim, x.keep); }),
    row<any>("argmax(a)", [](auto& x) { return tk::argmax(x.a); }),
    row<any>("max(a)", [](auto&, auto a) { return tk::max(a); }),
    row<any>("min(a, dim, keep).values", [](auto& x, auto a) { return tk::min(a, x.dim, x.keep).values; }),
    row<any>("max(a, dim, keep).indices", [](auto& x) { return tk::max(x.a, x.dim, x.keep).indices; }),
    row<any>("any(a, dim, keep)", [](auto& x) { return tk::any(x.a, x.dim, x.keep); }),
    row<any>("all(a, dim, keep)", [](auto& x) { return tk::all(x.a, x.dim, x.keep); }),
    row<any>("equal(a, b)", [](auto& x) { return tk::equal(x.a, x.b); }),
    row<any>("allclose(a, b, 0.5, 4)", [](auto& x) { return tk::allclose(x.a, x.b, 0.5, 4); }),
    row<reals>("backward(lambda a: max(a, dim).values, a, 2)", [](auto& x) {
      return tk::cast<typename decltype(x.a)::value_type>(tk::max_backward(2, tk::argmax(x.a, x.dim), x.a.shape(), x.dim)); }));
}

template <class Enter>
void normalizations(const Enter& enter) {
  enter(
    row<any>("softmax(a, dim)", [](auto& x, auto a) { return tk::softmax(a, x.dim); }),
    row<any>("log_softmax(a, dim)", [](auto& x, auto a) { return tk::log_softmax(a, x.dim); }),
    row<reals>("layer_norm(a, features.shape, features, features)", [](auto& x, auto a) { return tk::layer_norm(a, x.features.shape(), x.features, x.features); }),
    row<reals>("rms_norm(a, features.shape, features, 0.125)", [](auto& x, auto a) { return tk::rms_norm(a, x.features.shape(), x.features, 0.125); }),
    row<reals>("group_norm(a, count, channels, eps=0.125)", [](auto& x, auto a) { return tk::group_norm(a, x.count, x.channels, std::nullopt, 0.125); }),
    row<reals>("batch_norm(a, None, None, channels, training=True, eps=0.125)", [](auto& x, auto a) {
      return tk::batch_norm(a, std::nullopt, std::nullopt, x.channels, std::nullopt, true, 0.1, 0.125); }),
    row<reals>("normalize(a, 2, dim)", [](auto& x, auto a) { return tk::normalize(a, 2, x.dim); }),
    row<reals>("cosine_similarity(a, b, dim)", [](auto& x, auto a, auto b) { return tk::cosine_similarity(a, b, x.dim); }),
    row<any>("glu(a, dim)", [](auto& x, auto a) { return tk::glu(a, x.dim); }),
    row<reals>("prelu(a, channels)", [](auto& x, auto a) { return tk::prelu(a, x.channels); }));
}

template <class Enter>
void indexing(const Enter& enter) {
  enter(
    row<any>("gather(a, dim, index)", [](auto& x, auto a) { return tk::gather(a, x.dim, x.index); }),
    row<any>("index_select(a, dim, list)", [](auto& x, auto a) { return tk::index_select(a, x.dim, x.list); }),
    row<integers>("one_hot(a.long(), 4)", [](auto& x) { return tk::one_hot(x.a, 4); }),
    row<any>("cat([a, b], dim)", [](auto& x, auto a, auto b) { return tk::cat({a, b}, x.dim); }),
    row<any>("stack([a, b], dim)", [](auto& x, auto a, auto b) { return tk::stack({a, b}, x.dim); }),
    row<any>("roll(a, 2 - count, dim)", [](auto& x, auto a) { return tk::roll(a, 2 - x.count, x.dim); }),
    row<any>("pad(a, (count, -1), value=1)", [](auto& x, auto a) { return tk::pad(a, {x.count, -1}, tk::PadMode::constant, true); }),
    row<numbers>("cross(a, b, dim=dim)", [](auto& x, auto a, auto b) { return tk::cross(a, b, x.dim); }),
    row<any>("where(mask, a, b)", [](auto& x, auto a, auto b) { return tk::where(x.mask, a, b); }),
    row<any>("a.transpose(0, dim).flatten()", [](auto& x, auto a) { return a.transpose(0, x.dim).flatten(); }),
    row<any>("a.narrow(dim, 1, count).flip(dims)", [](auto& x, auto a) { return a.narrow(x.dim, 1, x.count).flip(x.dims); }),
    row<any>("a.select(dim, -count).unsqueeze(-1).squeeze()", [](auto& x, auto a) { return a.select(x.dim, -x.count).unsqueeze(-1).squeeze(); }),
    row<any>("a.unfold(dim, count, 2)", [](auto& x, auto a) { return a.unfold(x.dim, x.count, 2); }),
    row<any>("b.expand(a.shape).reshape(count, -1)", [](auto& x, auto, auto b) { return b.expand(x.a.shape()).reshape({x.count, -1}); }));
}

template <class Enter>
void elementwise_criterions(const Enter& enter) {
  enter(
    row<reals>("l1_loss(a, b, reduction=reduction)", [](auto& x, auto a, auto b) { return tk::l1_loss(a, b, {.reduction = x.reduction}); }),
    row<reals>("mse_loss(a, b, reduction=reduction)", [](auto& x, auto a, auto b) { return tk::mse_loss(a, b, {.reduction = x.reduction}); }),
    row<reals>("smooth_l1_loss(a, b, reduction=reduction, beta=2)", [](auto& x, auto a) { return tk::smooth_l1_loss(a, x.b, {.reduction = x.reduction, .beta = 2}); }),
    row<reals>("huber_loss(a, b, reduction, 0.5)", [](auto& x, auto a) { return tk::huber_loss(a, x.b, {.reduction = x.reduction, .delta = 0.5}); }),
    row<reals>("poisson_nll_loss(a, abs(b), full=True, reduction=reduction)", [](auto& x, auto a) { return tk::poisson_nll_loss(a, tk::abs(x.b), {.full = true, .reduction = x.reduction}); }),
    row<reals>("gaussian_nll_loss(a, b, abs(a) + 1, reduction=reduction)", [](auto& x, auto a) { return tk::gaussian_nll_loss(a, x.b, tk::abs(a) + 1, {.reduction = x.reduction}); }),
    row<reals>("binary_cross_entropy(sigmoid(a), sigmoid(b), reduction=reduction)", [](auto& x, auto a) { return tk::binary_cross_entropy(tk::sigmoid(a), tk::sigmoid(x.b), {.reduction = x.reduction}); }),
    row<reals>("binary_cross_entropy_with_logits(a, sigmoid(b), reduction=reduction)", [](auto& x, auto a) { return tk::binary_cross_entropy_with_logits(a, tk::sigmoid(x.b), {.reduction = x.reduction}); }),
    row<reals>("kl_div(a, abs(b), reduction=reduction)", [](auto& x, auto a) { return tk::kl_div(a, tk::abs(x.b), {.reduction = x.reduction}); }),
    row<reals>("margin_loss(a, b, reduction)", [](auto& x, auto a) { return tk::margin_loss(a, x.b, {.reduction = x.reduction}); }),
    row<reals>("margin_loss_backward(2, a, b, reduction)", [](auto& x) { return tk::margin_loss_backward(2, x.a, x.b, {.reduction = x.reduction}); }),
    row<reals>("hinge_embedding_loss(a, signs(b), reduction=reduction)", [](auto& x, auto a) { return tk::hinge_embedding_loss(a, tk::where(x.b < 0, -1, 1), {.reduction = x.reduction}); }),
    row<reals>("soft_margin_loss(a, signs(b), reduction=reduction)", [](auto& x, auto a) { return tk::soft_margin_loss(a, tk::where(x.b < 0, -1, 1), {.reduction = x.reduction}); }),
    row<reals>("margin_ranking_loss(a, b, signs(c), 0.5, reduction=reduction)", [](auto& x, auto a, auto b) { return tk::margin_ranking_loss(a, b, tk::where(x.c < 0, -1, 1), {.margin = 0.5, .reduction = x.reduction}); }));
}

template <class Enter>
void row_criterions(const Enter& enter) {
  enter(
    row<reals>("nll_loss(a, classes, abs(channels), reduction=reduction)", [](auto& x, auto a) { return tk::nll_loss(a, x.classes, {.weight = tk::abs(x.channels), .reduction = x.reduction}); }),
    row<reals>("cross_entropy(a, classes, reduction=reduction, label_smoothing=count / 4)", [](auto& x, auto a) { return tk::cross_entropy(a, x.classes, {.reduction = x.reduction, .label_smoothing = x.count / 4.0}); }),
    row<reals>("cross_entropy(a, abs(b), reduction=reduction)", [](auto& x, auto a) { return tk::cross_entropy(a, tk::abs(x.b), {.reduction = x.reduction}); }),
    row<reals>("multi_margin_loss(a, classes, reduction=reduction)", [](auto& x, auto a) { return tk::multi_margin_loss(a, x.classes, {.reduction = x.reduction}); }),
    row<reals>("multilabel_soft_margin_loss(a, sigmoid(b), reduction=reduction)", [](auto& x, auto a) { return tk::multilabel_soft_margin_loss(a, tk::sigmoid(x.b), {.reduction = x.reduction}); }),
    row<reals>("cosine_embedding_loss(a, b, signs(classes - 1), reduction=reduction)", [](auto& x, auto a) { return tk::cosine_embedding_loss(a, x.b, tk::where(x.classes < 1, -1, 1), {.reduction = x.reduction}); }),
    row<reals>("triplet_margin_loss(a, b, c, swap=keep, reduction=reduction)", [](auto& x, auto a) { return tk::triplet_margin_loss(a, x.b, x.c, {.swap = x.keep.value, .reduction = x.reduction}); }));
}

template <class Enter>
void eager_ops(const Enter& enter) {
  enter(
    row<any>("cumsum(a, dim)", [](auto& x) { return tk::cumsum(x.a, x.dim); }),
    row<any>("cumprod(sign(a), dim)", [](auto& x) { return tk::cumprod(tk::sign(x.a), x.dim); }),
    row<any>("sort(a, dim=dim, descending=keep).values", [](auto& x) { return tk::sort(x.a, x.dim, x.keep.value).values; }),
    row<any>("argsort(a, dim=dim, descending=keep, stable=True)", [](auto& x) { return tk::argsort(x.a, x.dim, x.keep.value); }),
    row<any>("topk(a, count, dim, keep).values", [](auto& x) { return tk::topk(x.a, x.count, x.dim, x.keep.value).values; }),
    row<any>("median(a, dim, keep).values", [](auto& x) { return tk::median(x.a, x.dim, x.keep).values; }),
    row<any>("median(a, dim).indices", [](auto& x) { return tk::median(x.a, x.dim).indices; }),
    row<reals>("median(a)", [](auto& x) { return tk::median(x.a); }),
    row<any>("scatter(a, dim, index, b)", [](auto& x) { return tk::scatter(x.a, x.dim, x.index, x.b); }),
    row<any>("scatter_add(a, dim, index, b)", [](auto& x) { return tk::scatter_add(x.a, x.dim, x.index, x.b); }),
    row<numbers>("index_add(a, dim, list, index_select(c, dim, list), alpha=2)", [](auto& x) { return tk::index_add(x.a, x.dim, x.list, tk::index_select(x.c, x.dim, x.list), 2); }),
    row<any>("masked_select(b, mask)", [](auto& x) { return tk::masked_select(x.b, x.mask); }),
    row<any>("nonzero(a)", [](auto& x) { return tk::nonzero(x.a); }));
}

template <class Enter>
void products(const Enter& enter) {
  enter(
    row<numbers>("matmul(a, b.transpose(-1, -2))", [](auto&, auto a, auto b) { return tk::matmul(a, b.transpose(-1, -2)); }),
    row<numbers>("matmul(a, features)", [](auto& x, auto a) { return tk::matmul(a, x.features); }));
}
// clang-format on

/// tests/differential/CMakeLists.txt counts these.
template <int Type, std::size_t Section>
bool enter_section() {
  const Enter<Type, Section> enter;
  if constexpr (Section == 0) pointwise::arithmetic(enter);
  if constexpr (Section == 1) pointwise::elementary_functions(enter);
  if constexpr (Section == 2) pointwise::selections(enter);
  if constexpr (Section == 3) pointwise::activations(enter);
  if constexpr (Section == 4) pointwise::predicates_and_bits(enter);
  if constexpr (Section == 5) pointwise::casts(enter);
  if constexpr (Section == 6) sums(enter);
  if constexpr (Section == 7) extrema(enter);
  if constexpr (Section == 8) normalizations(enter);
  if constexpr (Section == 9) indexing(enter);
  if constexpr (Section == 10) elementwise_criterions(enter);
  if constexpr (Section == 11) row_criterions(enter);
  if constexpr (Section == 12) eager_ops(enter);
  if constexpr (Section == 13) products(enter);
  return true;
}

}  // namespace differential
