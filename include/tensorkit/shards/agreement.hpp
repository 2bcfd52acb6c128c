#pragma once

// Keeps the ranks of a sharded op in step. Before data is exchanged they exchange a record of fixed size, so that a
// disagreement or one rank's failure is an exception on all, and never a wait for a rank that has left.

#include <cstddef>
#include <cstdint>
#include <cstdio>
#include <cstring>
#include <exception>
#include <string>
#include <type_traits>
#include <vector>

#include <tensorkit/core/error.hpp>
#include <tensorkit/core/shape.hpp>

namespace tensorkit {
namespace detail {

struct ShardsBase {};

/// The library's way in to what each kind of Shards provides.
struct Collectives {
  /// Throws if the communicator cannot carry tensors on `backend`.
  template <class S, class B>
  static void require_reachable(const char* op, const S& shards, const B& backend) {
    shards.require_reachable(op, backend);
  }

  template <class S>
  static void gather_from_hosts(const S& shards, const void* own, void* all, int bytes) {
    shards.gather_from_hosts(own, all, bytes);
  }

  /// Fills a contiguous tensor, of which each rank has written its own row.
  template <class S, class Rows>
  static void gather_rows(const S& shards, const Rows& rows) {
    shards.gather_rows(rows);
  }
};

}  // namespace detail

/// A communicator, and the dimension along which tensors are split among its ranks: MpiShards or NcclShards.
template <class S>
concept Shards = std::is_base_of_v<detail::ShardsBase, S>;

namespace detail {

enum class Failure : std::uint8_t { nothing, shape, index, value, device, other };

struct RankReport {
  /// Must be the same on all ranks. After a failure it is the message.
  char call[239];
  Failure failure;
  Shape shape;

  void set_call(const std::string& text) { std::snprintf(call, sizeof(call), "%s", text.c_str()); }
};

inline Failure failure_of(const std::exception& error) {
  return dynamic_cast<const ShapeError*>(&error)    ? Failure::shape
         : dynamic_cast<const IndexError*>(&error)  ? Failure::index
         : dynamic_cast<const ValueError*>(&error)  ? Failure::value
         : dynamic_cast<const DeviceError*>(&error) ? Failure::device
                                                    : Failure::other;
}

/// Throws an error of the same class as another rank's.
[[noreturn]] inline void fail_as(const char* op, std::size_t rank, const RankReport& report) {
  const std::string message = "rank " + std::to_string(rank) + " failed: " + report.call;
  switch (report.failure) {
    case Failure::shape: fail<ShapeError>(op, message);
    case Failure::index: fail<IndexError>(op, message);
    case Failure::value: fail<ValueError>(op, message);
    case Failure::device: fail<DeviceError>(op, message);
    default: fail<Error>(op, message);
  }
}

/// Runs `work(report)`, and gives each rank's report if none of them threw.
template <class S, class Work>
std::vector<RankReport> together(const char* op, const S& shards, const Work& work) {
  RankReport own{};
  std::exception_ptr thrown;
  try {
    work(own);
  } catch (const std::exception& error) {
    thrown = std::current_exception();
    own.failure = failure_of(error);
    own.set_call(error.what());
  }
  std::vector<RankReport> reports(static_cast<std::size_t>(shards.size()));
  Collectives::gather_from_hosts(shards, &own, reports.data(), sizeof(own));
  if (thrown) std::rethrow_exception(thrown);
  for (std::size_t r = 0; r < reports.size(); ++r) {
    if (reports[r].failure != Failure::nothing) fail_as(op, r, reports[r]);
  }
  return reports;
}

/// The whole tensor's shape, and where this rank's shard begins along the split dimension.
struct WholeTensor {
  Shape shape;
  int dim = 0;
  std::int64_t start = 0;
};

/// Each rank makes the same checks of the same reports, so all throw or none does.
inline WholeTensor whole_of(const char* op, const std::vector<RankReport>& reports, int rank, int dim) {
  const RankReport& first = reports[0];
  const auto refuse_shape = [&](std::size_t r) {
    fail<ShapeError>(op, "rank 0 has shape ", first.shape, " and rank ", r, " has ", reports[r].shape,
                     ", which may differ only along the split dimension");
  };
  for (std::size_t r = 1; r < reports.size(); ++r) {
    if (reports[r].shape.size() != first.shape.size()) refuse_shape(r);
    if (std::strcmp(reports[r].call, first.call) == 0) continue;
    fail<ValueError>(op, "rank 0 calls ", std::string(first.call), ", but rank ", r, " calls ",
                     std::string(reports[r].call));
  }
  WholeTensor whole{first.shape, dim};
  whole.shape[dim] = 0;
  for (std::size_t r = 0; r < reports.size(); ++r) {
    if (reduced_shape(reports[r].shape, 1U << dim, true) != reduced_shape(first.shape, 1U << dim, true))
      refuse_shape(r);
    if (static_cast<int>(r) == rank) whole.start = whole.shape[dim];
    whole.shape[dim] += reports[r].shape[dim];
  }
  return whole;
}

}  // namespace detail
}  // namespace tensorkit
