#pragma once

// Every op: those of ops/pointwise_table.hpp, and the rest below. A row is a PyTorch expression in the names of
// cases.py, and the same in tensorkit. Random sources are left out, since their numbers are not PyTorch's.
// A reduction is called as a member, which calls the function.

#include <cstddef>
#include <cstdint>
#include <optional>
#include <set>
#include <tuple>

#include <tensorkit/convolution.hpp>
#include <tensorkit/sort.hpp>

#include "differential/rows.hpp"
#include "ops/pointwise_table.hpp"

namespace differential {

inline tk::Shape sorted(const tk::Shape& numbers) {
  return std::multiset<std::int64_t>(numbers.begin(), numbers.end());
}

template <class T>
std::optional<std::int64_t> dim_if_kept(const Inputs<T>& x) {
  return x.keep.value ? std::optional<std::int64_t>(x.dim) : std::nullopt;
}

// clang-format off
template <class Enter>
void sums(const Enter& enter) {
  enter(
    row<any>("sum(a, dims, keep)", [](auto& x, auto a) { return a.sum(x.dims, x.keep); }),
    row<any>("nansum(a, dims, keep)", [](auto& x, auto a) { return a.nansum(x.dims, x.keep); }),
    row<any>("prod(a, dim, keep)", [](auto& x, auto a) { return a.prod(x.dim, x.keep); }),
    row<any>("mean(a, dims, keep)", [](auto& x, auto a) { return a.mean(x.dims, x.keep); }),
    row<any>("nanmean(a, dims, keep)", [](auto& x, auto a) { return a.nanmean(x.dims, x.keep); }),
    row<any>("var(a, dims, keepdim=keep)", [](auto& x, auto a) { return a.var(x.dims, x.keep); }),
    row<any>("std(a, dims, correction=0)", [](auto& x, auto a) { return a.std(x.dims, {.correction = 0}); }),
    row<any>("var_mean(a, dims)[1]", [](auto& x) { return std::get<1>(tk::var_mean(x.a, x.dims)); }),
    row<any>("logsumexp(a, dim, keep)", [](auto& x, auto a) { return a.logsumexp(x.dim, x.keep); }),
    row<any>("vector_norm(a, order, dims, keep)", [](auto& x, auto a) { return a.norm(x.order, x.dims, x.keep); }),
    row<any>("dot(a, b)", [](auto&, auto a, auto b) { return tk::dot(a, b); }),
    row<any>("count_nonzero(a, dims)", [](auto& x) { return x.a.count_nonzero(x.dims); }));
}

template <class Enter>
void extrema(const Enter& enter) {
  enter(
    row<any>("amin(a, dims, keep)", [](auto& x, auto a) { return a.amin(x.dims, x.keep); }),
    row<any>("amax(a, dims, keep)", [](auto& x, auto a) { return a.amax(x.dims, x.keep); }),
    row<any>("aminmax(a, dim=dim)[1]", [](auto& x) { return std::get<1>(tk::aminmax(x.a, x.dim)); }),
    row<any>("argmin(a, dim, keep)", [](auto& x) { return x.a.argmin(x.dim, x.keep); }),
    row<any>("argmax(a)", [](auto& x) { return x.a.argmax(); }),
    row<any>("max(a)", [](auto&, auto a) { return a.max(); }),
    row<any>("min(a, dim, keep).values", [](auto& x, auto a) { return a.min(x.dim, x.keep).values; }),
    row<any>("max(a, dim, keep).indices", [](auto& x) { return x.a.max(x.dim, x.keep).indices; }),
    row<any>("any(a, dim, keep)", [](auto& x) { return x.a.any(x.dim, x.keep); }),
    row<any>("all(a, dim, keep)", [](auto& x) { return x.a.all(x.dim, x.keep); }),
    row<any>("equal(a, b)", [](auto& x) { return tk::equal(x.a, x.b); }),
    row<any>("allclose(a, b, 0.5, 4)", [](auto& x) { return tk::allclose(x.a, x.b, 0.5, 4); }),
    row<reals>("backward(lambda a: max(a, dim).values, a, 2)", [](auto& x) {
      return tk::cast<typename decltype(x.a)::value_type>(tk::max_backward(2, x.a.argmax(x.dim), x.a.shape(), x.dim)); }));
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
void shapes(const Enter& enter) {
  enter(
    row<any | in_double>("a[list - 1]", [](auto& x, auto a) { return a[x.list - 1]; }),
    row<any>("a[(list[:, None] if keep else list) - 1, -(list % 2)]", [](auto& x, auto a) { return a[std::tuple{(x.keep.value ? x.list.unsqueeze(1) : x.list) - 1, -(x.list % 2)}]; }),
    row<any>("a.split(count, dim)[-1]", [](auto& x, auto a) { return a.split(x.count, x.dim).back(); }),
    row<any>("split(a, [1, count], dim)[1]", [](auto& x, auto a) { return tk::split(a, {1, x.count}, x.dim)[1]; }),
    row<any>("chunk(a, count, dim)[-1]", [](auto& x, auto a) { return tk::chunk(a, x.count, x.dim).back(); }),
    row<any>("[a, *unbind(a, dim)][-1]", [](auto& x, auto a) { const auto parts = tk::unbind(a, x.dim); return parts.empty() ? a : parts.back(); }),
    row<any>("movedim(a, dims, sorted(dims))", [](auto& x, auto a) { return tk::movedim(a, x.dims, sorted(x.dims)); }),
    row<any>("unflatten(a, dim, [count, -1])", [](auto& x, auto a) { return tk::unflatten(a, x.dim, {x.count, -1}); }),
    row<any | in_double>("diagonal(a, count - 1, dim, -1)", [](auto& x, auto a) { return tk::diagonal(a, x.count - 1, x.dim, -1); }),
    row<any>("a.t()", [](auto&, auto a) { return a.t(); }),
    row<any>("a.repeat(count, 1, 2)", [](auto& x, auto a) { return a.repeat({x.count, 1, 2}); }),
    row<any>("tile(a, [count, 2])", [](auto& x, auto a) { return tk::tile(a, {x.count, 2}); }),
    row<any>("repeat_interleave(a, count, dim if keep else None)", [](auto& x, auto a) { return tk::repeat_interleave(a, x.count, dim_if_kept(x)); }),
    row<any>("diag(a, count - 1)", [](auto& x, auto a) { return tk::diag(a, x.count - 1); }),
    row<any>("tril(a, count - 1)", [](auto& x, auto a) { return tk::tril(a, x.count - 1); }),
    row<any>("triu(a, 1 - count)", [](auto& x, auto a) { return tk::triu(a, 1 - x.count); }),
    row<any>("eye(count, 2, dtype=a.dtype)", [](auto& x) { return tk::eye<typename decltype(x.a)::value_type>(x.count, 2, x.a.backend()); }),
    row<any>("meshgrid(features, channels, a, indexing='xy')[0]", [](auto& x) { return std::get<0>(tk::meshgrid({x.features, x.channels, x.a}, tk::Indexing::xy)); }),
    row<any>("outer(a.flatten(), features)", [](auto& x, auto a) { return tk::outer(a.flatten(), x.features); }),
    row<any>("diff(a, count, dim)", [](auto& x, auto a) { return tk::diff(a, x.count, x.dim); }),
    row<any>("signbit(a.nan_to_num())", [](auto& x) { return tk::signbit(tk::nan_to_num(x.a)); }),
    row<reals>("nextafter(a, b)", [](auto&, auto a, auto b) { return tk::nextafter(a, b); }),
    row<reals>("nextafter(a, b).double().sub(a).reciprocal().asinh().float()", [](auto& x) {
      return tk::cast<float>(tk::asinh(tk::reciprocal(tk::cast<double>(tk::nextafter(x.a, x.b)) - x.a))); }),
    row<reals>("cdist(a, b, order)", [](auto& x, auto a, auto b) { return tk::cdist(a, b, x.order); }));
}

template <class Enter>
void pooling(const Enter& enter) {
  using enum tk::InterpolateMode;
  constexpr unsigned images = reals | of_images;
  enter(
    row<images>("max_pool1d(image[:, :, 0], window[1], 1, padding[1])", [](auto& x, auto a) { return tk::max_pool1d(a.select(2, 0), x.window[1], 1, x.padding[1]); }),
    row<numbers | of_images | in_double>("max_pool2d(image, window, stride, padding, dilation, keep)", [](auto& x, auto a) { return tk::max_pool2d(a, x.window, x.stride, x.padding, x.dilation, x.keep.value); }),
    row<images>("max_pool3d(image[None], 2, padding=count // 2)", [](auto& x) { return tk::max_pool3d(x.image.unsqueeze(0), 2, {}, x.count / 2); }),
    row<images>("avg_pool2d(image, window, stride, padding, keep, count < 2, 5 if count == 0 else None)", [](auto& x, auto a) {
      return tk::avg_pool2d(a, x.window, x.stride, x.padding, x.keep.value, x.count < 2, x.count == 0 ? std::optional(5) : std::nullopt); }),
    row<images>("adaptive_avg_pool2d(image, sizes)", [](auto& x, auto a) { return tk::adaptive_avg_pool2d(a, x.sizes); }),
    row<images>("adaptive_max_pool2d(image, sizes)", [](auto& x, auto a) { return tk::adaptive_max_pool2d(a, x.sizes); }),
    row<any | of_images>("interpolate(image, sizes, mode='nearest-exact' if keep else 'nearest')", [](auto& x, auto a) {
      return tk::interpolate(a, {.size = x.sizes, .mode = x.keep.value ? nearest_exact : nearest}); }),
    row<any | of_images>("interpolate(image, None, [count + 1, 3.1 if keep else 3])", [](auto& x, auto a) {
      return tk::interpolate(a, {.scale_factor = {x.count + 1.0, x.keep.value ? 3.1 : 3}}); }),
    row<images | in_double>("interpolate(image, sizes, None, ['area', 'bilinear', 'bicubic', 'bilinear'][count], keep or None)", [](auto& x, auto a) {
      return tk::interpolate(a, {.size = x.sizes, .mode = x.count == 0 ? area : x.count == 2 ? bicubic : bilinear, .align_corners = x.keep.value}); }),
    row<images>("interpolate(image[:, None], scale_factor=[1.5, 0.7, 2], mode='trilinear')", [](auto& x) {
      return tk::interpolate(x.image.unsqueeze(1), {.scale_factor = {1.5, 0.7, 2}, .mode = trilinear}); }));
}

template <class Enter>
void scans_and_sorts(const Enter& enter) {
  enter(
    row<any>("cumsum(a, dim)", [](auto& x, auto a) { return tk::cumsum(a, x.dim); }),
    row<any>("cumprod(sign(a), dim)", [](auto& x) { return tk::cumprod(tk::sign(x.a), x.dim); }),
    row<reals | in_double>("cumprod(a.trunc() + a * (a > 1), dim)", [](auto& x, auto a) { return tk::cumprod(tk::trunc(a) + a * (a > 1), x.dim); }),
    row<any | in_double>("logcumsumexp(a, dim)", [](auto& x, auto a) { return tk::logcumsumexp(a, x.dim); }),
    row<any | in_double>("cummax(a, dim).values", [](auto& x, auto a) { return tk::cummax(a, x.dim).values; }),
    row<any>("cummin(a, dim).indices", [](auto& x) { return tk::cummin(x.a, x.dim).indices; }),
    row<any | in_double>("sort(a, dim=dim, descending=keep, stable=True).values", [](auto& x, auto a) { return tk::sort(a, x.dim, x.keep.value).values; }),
    row<any>("argsort(a, dim=dim, descending=keep, stable=True)", [](auto& x) { return tk::argsort(x.a, x.dim, x.keep.value); }),
    row<any>("topk(a, count, dim, keep).values", [](auto& x, auto a) { return tk::topk(a, x.count, x.dim, x.keep.value).values; }),
    row<any>("median(a, dim, keep).values", [](auto& x, auto a) { return tk::median(a, x.dim, x.keep).values; }),
    row<any>("median(a, dim).indices", [](auto& x) { return tk::median(x.a, x.dim).indices; }),
    row<reals>("median(a)", [](auto&, auto a) { return tk::median(a); }),
    row<reals>("quantile(a, count / 3, dim if keep else None)", [](auto& x, auto a) { return tk::quantile(a, x.count / 3.0, dim_if_kept(x)); }),
    row<reals>("quantile(a, features.abs() / 4, dim, keep, interpolation=['lower', 'higher', 'nearest', 'midpoint'][count])", [](auto& x, auto a) {
      return tk::quantile(a, tk::abs(x.features) / 4, x.dim, x.keep, static_cast<tk::Interpolation>(x.count + 1)); }));
}

template <class Enter>
void searches(const Enter& enter) {
  enter(
    row<numbers>("searchsorted(sort(a.nan_to_num()).values, b, right=keep)", [](auto& x) { return tk::searchsorted(tk::sort(tk::nan_to_num(x.a)).values, x.b, x.keep.value); }),
    row<numbers>("bucketize(a, sort(features).values, right=keep)", [](auto& x) { return tk::bucketize(x.a, tk::sort(x.features).values, x.keep.value); }),
    row<numbers>("isin(a, b, invert=keep)", [](auto& x) { return tk::isin(x.a, x.b, false, x.keep.value); }),
    row<any>("unique(a)", [](auto& x) { return tk::unique(x.a); }),
    row<any>("unique(a, return_inverse=True, return_counts=True)[1 + keep]", [](auto& x) {
      const auto [values, places, counts] = tk::unique(x.a, tk::return_inverse, tk::return_counts);
      return x.keep.value ? counts : places; }),
    row<integers>("bincount(a.flatten() % 7, None, count * 4)", [](auto& x) { return tk::bincount(x.a.flatten() % 7, std::nullopt, x.count * 4); }),
    row<numbers>("bincount(list, features[:1].expand(list.shape))", [](auto& x) { return tk::bincount(x.list, x.features.narrow(0, 0, 1).expand(x.list.shape())); }),
    row<reals>("histc(a, 4 * count, -2 * keep, 2 * keep)", [](auto& x) { return tk::histc(x.a, 4 * x.count, -2 * x.keep.value, 2 * x.keep.value); }),
    row<any>("repeat_interleave(a, list, dim if keep else None)", [](auto& x, auto a) { return tk::repeat_interleave(a, x.list, dim_if_kept(x)); }),
    row<any>("masked_select(b, mask)", [](auto& x, auto, auto b) { return tk::masked_select(b, x.mask); }),
    row<any>("a[mask.any(-1)]", [](auto& x, auto a) { return a[tk::any(x.mask, -1)]; }),
    row<any>("nonzero(a)", [](auto& x) { return tk::nonzero(x.a); }));
}

template <class Enter>
void scatters(const Enter& enter) {
  enter(
    row<any>("scatter(a, dim, index, b)", [](auto& x, auto a, auto b) { return tk::scatter(a, x.dim, x.index, b); }),
    row<any>("scatter_add(a, dim, index, b)", [](auto& x, auto a, auto b) { return tk::scatter_add(a, x.dim, x.index, b); }),
    row<numbers>("index_add(a, dim, list, index_select(c, dim, list), alpha=2)", [](auto& x, auto a, auto, auto c) { return tk::index_add(a, x.dim, x.list, tk::index_select(c, x.dim, x.list), 2); }),
    row<numbers | in_double>("scatter_reduce(a, dim, index, b, ['sum', 'prod', 'mean', 'amax', 'amin'][sizes[0] % 5], include_self=keep)", [](auto& x, auto a, auto b) {
      return tk::scatter_reduce(a, x.dim, x.index, b, static_cast<tk::ScatterReduce>(x.sizes[0] % 5), x.keep.value); }),
    row<any | in_double>("index_put(a, [list - 1], c[list - 1], keep)", [](auto& x, auto a, auto, auto c) { return tk::index_put(a, x.list - 1, c[x.list - 1], x.keep.value); }),
    row<any>("index_put(a, [list[:, None], -(list % 2)], features[0], keep)", [](auto& x, auto a) {
      return tk::index_put(a, std::tuple{x.list.unsqueeze(1), -(x.list % 2)}, x.features[0], x.keep.value); }),
    row<any>("index_put(a, [mask], ones((), dtype=a.dtype))", [](auto& x, auto a) { return tk::index_put(a, x.mask, true); }),
    row<any>("masked_scatter(a, mask, b)", [](auto& x, auto a, auto b) { return tk::masked_scatter(a, x.mask, b); }));
}

template <class Enter>
void products(const Enter& enter) {
  enter(
    row<numbers>("matmul(a, b.transpose(-1, -2))", [](auto&, auto a, auto b) { return tk::matmul(a, b.transpose(-1, -2)); }),
    row<numbers>("matmul(a, features)", [](auto& x, auto a) { return tk::matmul(a, x.features); }),
    row<numbers | in_double>("einsum(['...i,...i', '...ij,...kj->...ki', 'i...,j...->j...i', '...ii,...->i'][count], a, b)", [](auto& x, auto a, auto b) {
      constexpr const char* equations[] = {"...i,...i", "...ij,...kj->...ki", "i...,j...->j...i", "...ii,...->i"};
      return tk::einsum(equations[x.count], a, b); }),
    row<numbers>("tensordot(a, b, (dims, dims))", [](auto& x, auto a, auto b) { return tk::tensordot(a, b, x.dims, x.dims); }),
    row<reals | of_images>("conv1d(image[:, :, 0], kernel[:, :, 0], None, stride[1], padding[1], dilation[1], 2)", [](auto& x, auto a, auto b) {
      return tk::conv1d(a.select(2, 0), b.select(2, 0), std::nullopt, x.stride[1], x.padding[1], x.dilation[1], 2); }),
    row<reals | of_images | in_double>("conv2d(image, kernel, kernel[:, 0, 0, 0], stride, padding, dilation, 2)", [](auto& x, auto a, auto b) {
      return tk::conv2d(a, b, b.select(1, 0).select(1, 0).select(1, 0), x.stride, x.padding, x.dilation, 2); }));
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
  if constexpr (Section == 12) shapes(enter);
  if constexpr (Section == 13) pooling(enter);
  if constexpr (Section == 14) scans_and_sorts(enter);
  if constexpr (Section == 15) searches(enter);
  if constexpr (Section == 16) scatters(enter);
  if constexpr (Section == 17) products(enter);
  return true;
}

}  // namespace differential
