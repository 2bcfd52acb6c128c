// NCCL allows one rank on each GPU. So that one card still sees several shards, threads stand in for ranks too.

#include <atomic>
#include <barrier>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <string>
#include <thread>
#include <vector>

#include <tensorkit/nccl.hpp>

#include "linked/shard_checks.hpp"

namespace {
std::atomic<ncclResult_t> network_fault = ncclSuccess;
}  // namespace

/// Takes the place of NCCL's own, since one machine has no network to break.
// NOLINTNEXTLINE(readability-identifier-naming, readability-inconsistent-declaration-parameter-name)
ncclResult_t ncclCommGetAsyncError(ncclComm_t /*communicator*/, ncclResult_t* fault) {
  *fault = network_fault;
  return ncclSuccess;
}

namespace {

using namespace testing;

constexpr int thread_count = 3;

struct Meeting {
  std::barrier<> barrier{thread_count};
  const void* posted[thread_count] = {};
};

struct ThreadShards : tk::detail::ShardsBase {
  Meeting& meeting;
  int own;
  int split;
  mutable std::vector<tk::detail::RankReport> reports = std::vector<tk::detail::RankReport>(thread_count);

  std::int64_t dim() const { return split; }
  int rank() const { return own; }
  static int size() { return thread_count; }
  static void require_reachable(const char* /*op*/, const tk::Cuda& /*gpu*/) {}

  void gather_from_hosts(const void* report, void* all, std::size_t bytes) const {
    meeting.posted[own] = report;
    meeting.barrier.arrive_and_wait();
    for (int r = 0; r < size(); ++r) std::memcpy(static_cast<std::byte*>(all) + r * bytes, meeting.posted[r], bytes);
    meeting.barrier.arrive_and_wait();
  }

  const std::vector<tk::detail::RankReport>& gather_reports(const tk::detail::RankReport& report) const {
    gather_from_hosts(&report, reports.data(), sizeof(report));
    return reports;
  }

  /// On the host, as under MPI.
  static tk::Tensor<std::int64_t> within_reach(const Tensor<std::int64_t>& rows) { return rows.to(tk::Cpu{}); }

  void gather_rows(const tk::Tensor<std::int64_t>& rows) const {
    const std::vector<std::int64_t> row = rows[own].to_vector();
    gather_from_hosts(row.data(), rows.data(), row.size() * sizeof(std::int64_t));
  }

  template <class V>
  static tk::Tensor<V> new_buffer(std::int64_t count) {
    return tk::empty<V>({count});
  }

  void sum_in_place(const tk::Tensor<float>& buffer) const {
    const auto all = tk::empty<float>({size(), buffer.numel()});
    gather_from_hosts(buffer.data(), all.data(), tk::detail::bytes_of(buffer));
    buffer.assign(tk::sum(all, 0));
  }
};

TEST_CASE("sharded ops over NCCL give the results for the whole tensor", "[shards]") {
  ncclComm_t communicator = nullptr;
  REQUIRE(ncclCommInitAll(&communicator, 1, &backend.device) == ncclSuccess);
  ShardChecks checks;
  checks.run([&](int dim) { return tk::NcclShards(communicator, dim); });
  checks.assert_all();
  CHECK(ncclCommDestroy(communicator) == ncclSuccess);
}

TEST_CASE("a network fault raises while the stream is stuck", "[shards]") {
  ncclComm_t communicator = nullptr;
  REQUIRE(ncclCommInitAll(&communicator, 1, &backend.device) == ncclSuccess);
  const tk::NcclShards shards(communicator);
  const auto x = make<float>({1, 2, 3});
  CHECK(tk::mean(shards, x).item() == 2);

  std::atomic<bool> is_stuck = true;
  const auto stick = [](void* flag) {
    network_fault = ncclRemoteError;
    while (*static_cast<std::atomic<bool>*>(flag)) std::this_thread::yield();
  };
  REQUIRE(cudaLaunchHostFunc(tk::current_stream(), stick, &is_stuck) == cudaSuccess);
  const std::string error = thrown_by([&] { tk::mean(shards, x); });
  is_stuck = false;
  tk::synchronize(backend);
  network_fault = ncclSuccess;
  CHECK(error.starts_with("DeviceError: NCCL: the communicator failed"));
  CHECK(ncclCommAbort(communicator) == ncclSuccess);
}

TEST_CASE("the states of several shards are combined on the GPU", "[shards]") {
  Meeting meeting;
  ShardChecks checks[thread_count];
  {
    std::vector<std::jthread> ranks;
    ranks.reserve(thread_count);
    for (int r = 0; r < thread_count; ++r) {
      ranks.emplace_back([&, r] {
        const tk::StreamGuard guard{cudaStreamPerThread};  // a bad index is reported to its stream
        checks[r].run([&](int dim) { return ThreadShards{{}, meeting, r, dim}; });
      });
    }
  }
  for (const ShardChecks& of_rank : checks) of_rank.assert_all();
}

}  // namespace
