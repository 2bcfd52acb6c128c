// NCCL allows one rank on each GPU. So that one card still sees several shards, threads stand in for ranks too.

#include <barrier>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <thread>
#include <vector>

#include <tensorkit/nccl.hpp>

#include "linked/shard_checks.hpp"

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

  void gather_rows(const Tensor<std::int64_t>& rows) const {
    const std::vector<std::int64_t> row = rows[own].to_vector();
    const auto all = tk::empty<std::int64_t>(rows.shape());
    gather_from_hosts(row.data(), all.data(), row.size() * sizeof(std::int64_t));
    tk::copy(rows, all);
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
