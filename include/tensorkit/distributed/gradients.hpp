#pragma once

// Data parallelism: each rank differentiates its own batch, and all take the mean of their gradients.
//
// The gradients are seen as one long vector, which goes through a buffer one bucket at a time. So many small tensors
// share a message, and the memory that is needed does not grow with the model.

#include <cstddef>
#include <cstdint>
#include <iterator>
#include <string>
#include <type_traits>
#include <vector>

#include <tensorkit/core/hash.hpp>
#include <tensorkit/distributed/agreement.hpp>
#include <tensorkit/ops/arithmetic.hpp>
#include <tensorkit/tensor/foreach.hpp>
#include <tensorkit/tensor/transfer.hpp>

namespace tensorkit {

struct AverageOptions {
  /// The size of one message, at most 1 GiB. 16-bit gradients travel as `float`.
  std::int64_t bucket_bytes = 25 << 20;
};

namespace detail {

/// Throws on all ranks unless they have lists of the same shapes and type, and buckets of one size.
template <class S, class List>
void agree_on_list(const char* op, const S& shards, const List& tensors, std::int64_t bucket_bytes) {
  Hash shapes = 0;
  std::int64_t total = 0;
  for (const auto& tensor : tensors) {
    require_defined(op, tensor);
    Collectives::require_reachable(op, shards, tensor.backend());
    for (const std::int64_t extent : tensor.shape()) shapes = mixed(shapes, static_cast<Hash>(extent));
    total += tensor.numel();
  }
  RankReport report{};
  report.shape = {1};
  report.set_call((std::string(op) + " of " + std::to_string(std::size(tensors)) + " tensors with " +
                   std::to_string(total) + " " + type_name<typename ItemOf<List>::value_type>() +
                   " elements, shapes of hash " + std::to_string(shapes % 1'000'000'007) + ", in buckets of " +
                   std::to_string(bucket_bytes) + " bytes")
                      .c_str());
  whole_of(op, meet(op, shards, report), shards.rank(), 0);
}

/// Replaces `parts` with their means over the ranks. `places` are where they go in `bucket`.
template <class S, class Part, class Place, class Buffer>
void average_bucket(const char* op, const S& shards, const std::vector<Part>& parts, const std::vector<Place>& places,
                    const Place& bucket, const Buffer& sent) {
  // Dividing first keeps the sum finite.
  foreach_assign(places, [&](const auto& part) { return part / static_cast<double>(shards.size()); }, parts);
  if constexpr (!std::is_same_v<Place, Buffer>) copy(sent, bucket);
  meet(op, shards);
  communicate([&] { Collectives::sum_in_place(shards, sent); });
  if constexpr (!std::is_same_v<Place, Buffer>) copy(bucket, sent);
  foreach_assign(parts, [](const auto& place) { return place; }, places);
}

}  // namespace detail

/// Replaces each gradient with its mean over all ranks, the same on each. Every rank must call this with a list of the
/// same shapes.
template <Shards S, TensorList List>
void average_gradients(const S& shards, const List& gradients, const AverageOptions& options = {}) {
  using namespace detail;
  using T = typename ItemOf<List>::value_type;
  using B = typename ItemOf<List>::backend_type;
  using V = Compute<T>;
  static_assert(Floating<T>, "only floating gradients have a mean");
  constexpr const char* op = "average_gradients";
  in_step(op, shards, [&] {
    if (options.bucket_bytes < 8 || options.bucket_bytes > 1 << 30)
      fail<ValueError>(op, "bucket_bytes must be between 8 and 2^30, not ", options.bucket_bytes);
    agree_on_list(op, shards, gradients, options.bucket_bytes);
    std::vector<Tensor<T, B>> dense_gradients;
    std::int64_t left = 0;
    for (const Tensor<T, B>& gradient : gradients) {
      dense_gradients.push_back(gradient.is_contiguous() ? gradient : contiguous_copy(op, gradient));
      left += gradient.numel();
    }
    if (left == 0) return 0;
    const std::int64_t capacity = min(options.bucket_bytes / std::int64_t{sizeof(V)}, left);
    const auto sent = Collectives::new_buffer<V>(shards, capacity);
    const Tensor<V, B> bucket = sent.to(place_of_results(dense_gradients[0].backend()));
    std::vector<Tensor<T, B>> parts;
    std::vector<Tensor<V, B>> places;
    std::int64_t filled = 0;
    for (const Tensor<T, B>& gradient : dense_gradients) {
      for (std::int64_t done = 0; done < gradient.numel();) {
        const std::int64_t length = min(gradient.numel() - done, capacity - filled);
        parts.push_back(gradient.view({-1}).narrow(0, done, length));
        places.push_back(bucket.narrow(0, filled, length));
        done += length;
        filled += length;
        left -= length;
        if (filled < capacity && left > 0) continue;
        average_bucket(op, shards, parts, places, bucket.narrow(0, 0, filled), sent.narrow(0, 0, filled));
        parts.clear();
        places.clear();
        filled = 0;
      }
    }
    const Tensor<T, B>* dense = dense_gradients.data();
    for (const Tensor<T, B>& gradient : gradients) {
      if (!gradient.is_contiguous()) gradient.assign(*dense);
      ++dense;
    }
    return 0;
  });
}

}  // namespace tensorkit
