#pragma once

// Keeps the ranks of a sharded op in step, so that a disagreement or one rank's failure is an exception on all, and
// never a wait for a rank that has left. They gather reports of a fixed size at the start, just before any data, and at
// the end. So wherever a rank throws, the others' next collective is a gather of reports, and it sends its failure to
// that.

#include <cstddef>
#include <cstdint>
#include <cstdio>
#include <cstring>
#include <exception>
#include <new>
#include <string>
#include <type_traits>
#include <vector>

#include <tensorkit/core/error.hpp>
#include <tensorkit/core/shape.hpp>

namespace tensorkit {
namespace detail {

enum class Failure : std::uint8_t { nothing, shape, index, value, device, other };

struct RankReport {
  /// Must be the same on all ranks. After a failure it is the message.
  char call[239];
  Failure failure;
  Shape shape;

  void set_call(const char* text) { std::snprintf(call, sizeof(call), "%s", text); }
};

struct ShardsBase {};

/// The library's way in to what each kind of Shards provides.
struct Collectives {
  /// Throws if the communicator cannot carry tensors on `backend`.
  template <class S, class B>
  static void require_reachable(const char* op, const S& shards, const B& backend) {
    shards.require_reachable(op, backend);
  }

  /// Each rank's report, valid until the next call. This must not allocate, since a rank may be out of memory.
  template <class S>
  static const std::vector<RankReport>& gather_reports(const S& shards, const RankReport& own) {
    return shards.gather_reports(own);
  }

  /// The tensor, or a copy of it in memory that the communicator can read.
  template <class S, class Rows>
  static auto within_reach(const S& shards, const Rows& rows) {
    return shards.within_reach(rows);
  }

  /// Fills a contiguous tensor, of which each rank has written its own row. This must not allocate either.
  template <class S, class Rows>
  static void gather_rows(const S& shards, const Rows& rows) {
    shards.gather_rows(rows);
  }

  /// A new vector of `count` elements in memory that the communicator can read.
  template <class V, class S>
  static auto new_buffer(const S& shards, std::int64_t count) {
    return shards.template new_buffer<V>(count);
  }

  /// Replaces a part of such a vector with its sum over all ranks.
  template <class S, class Buffer>
  static void sum_in_place(const S& shards, const Buffer& buffer) {
    shards.sum_in_place(buffer);
  }
};

}  // namespace detail

/// A communicator, and the dimension along which tensors are split among its ranks: MpiShards or NcclShards.
template <class S>
concept Shards = std::is_base_of_v<detail::ShardsBase, S>;

namespace detail {

/// Describes the exception that is being handled.
inline RankReport report_of_exception() {
  const auto report = [](Failure failure, const char* message) {
    RankReport result{};
    result.failure = failure;
    result.set_call(message);
    return result;
  };
  try {
    throw;
  } catch (const ShapeError& error) {
    return report(Failure::shape, error.what());
  } catch (const IndexError& error) {
    return report(Failure::index, error.what());
  } catch (const ValueError& error) {
    return report(Failure::value, error.what());
  } catch (const DeviceError& error) {
    return report(Failure::device, error.what());
  } catch (const std::bad_alloc&) {
    return report(Failure::device, "out of memory");
  } catch (const std::exception& error) {
    return report(Failure::other, error.what());
  } catch (...) {
    return report(Failure::other, "an exception that is not a std::exception");
  }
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

/// Carries an error past `in_step` that must not be sent: it came from another rank, or from the communicator itself.
struct NotToBeSent {
  std::exception_ptr error;
};

template <class Collective>
decltype(auto) communicate(const Collective& collective) {
  try {
    return collective();
  } catch (...) {
    throw NotToBeSent{std::current_exception()};  // NOLINT(bugprone-std-exception-baseclass): never leaves the library
  }
}

/// Gives each rank's report, unless one has failed.
template <class S>
const std::vector<RankReport>& meet(const char* op, const S& shards, const RankReport& own = {}) {
  return communicate([&]() -> const std::vector<RankReport>& {
    const std::vector<RankReport>& reports = Collectives::gather_reports(shards, own);
    for (std::size_t r = 0; r < reports.size(); ++r) {
      if (reports[r].failure != Failure::nothing) fail_as(op, r, reports[r]);
    }
    return reports;
  });
}

/// Runs the whole of a sharded op. It returns on every rank, or throws on every rank.
template <class S, class Body>
auto in_step(const char* op, const S& shards, const Body& body) {
  try {
    auto result = body();
    meet(op, shards);
    return result;
  } catch (const NotToBeSent& carried) {
    std::rethrow_exception(carried.error);
  } catch (...) {
    Collectives::gather_reports(shards, report_of_exception());
    throw;
  }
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
