// Run under mpiexec, with any number of ranks.

#include <cstdint>
#include <cstdlib>
#include <exception>
#include <functional>
#include <new>

#include <catch2/catch_session.hpp>

#include <tensorkit/mpi.hpp>

#include "linked/shard_checks.hpp"

namespace {
/// Once this has counted down to 0, every allocation fails. A negative value stands for no limit.
thread_local int allocations_left = -1;
}  // namespace

void* operator new(std::size_t bytes) {
  void* const memory = allocations_left == 0 ? nullptr : std::malloc(bytes + 1);
  if (!memory) throw std::bad_alloc();
  if (allocations_left > 0) --allocations_left;
  return memory;
}
void operator delete(void* memory) noexcept { std::free(memory); }
void operator delete(void* memory, std::size_t /*bytes*/) noexcept { std::free(memory); }

TEST_CASE("wherever one rank runs out of memory, all ranks raise", "[shards]") {
  const tk::MpiShards shards(MPI_COMM_WORLD);
  const auto x = testing::make<float>({1, 2, 3, 4, 5, 6}, {2, 3});
  const auto positive = x > 0;
  const auto classes = testing::make<std::int64_t>({0, 2});
  const std::function<void()> ops[] = {
      [&] { tk::mean(shards, x, 0); },           [&] { tk::sum(shards, positive, 0); },
      [&] { tk::prod(shards, x, 0); },           [&] { tk::var(shards, x, 0); },
      [&] { tk::stddev(shards, x, 0); },         [&] { tk::min(shards, x, 0); },
      [&] { tk::logsumexp(shards, x, 0); },      [&] { tk::reduce(shards, testing::FirstMoment{}, x, 0); },
      [&] { tk::nll_loss(shards, x, classes); }, [&] { tk::cross_entropy(shards, x, classes); }};
  for (const auto& op : ops) {
    int limit = 0;
    for (int raised = shards.size(); raised > 0; ++limit) {
      allocations_left = shards.rank() == shards.size() - 1 ? limit : -1;
      try {
        op();
        raised = 0;
      } catch (const std::exception&) {
        raised = 1;
      }
      allocations_left = -1;
      MPI_Allreduce(MPI_IN_PLACE, &raised, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
      CHECK(raised % shards.size() == 0);
    }
    CHECK(limit > 1);
  }
  CHECK(testing::values_of(tk::mean(shards, x, 0)) == testing::Values{2.5, 3.5, 4.5});
}

TEST_CASE("sharded ops over MPI give the results for the whole tensor", "[shards]") {
  testing::ShardChecks checks;
  checks.run([](int dim) { return tk::MpiShards(MPI_COMM_WORLD, dim); });
  checks.assert_all();
}

TEST_CASE("states that are too many for one MPI call go in pieces", "[shards]") {
  const tk::MpiShards shards(MPI_COMM_WORLD);
  const auto expected = tk::arange<std::int64_t>(7 * shards.size()).view({shards.size(), 7});
  const auto rows = tk::zeros_like(expected);
  rows[shards.rank()].assign(expected[shards.rank()]);
  tk::detail::gather_rows_on_host(MPI_COMM_WORLD, rows, 3);
  CHECK(rows.to_vector() == expected.to_vector());
}

int main(int argc, char** argv) {
  int provided = 0;
  MPI_Init_thread(&argc, &argv, MPI_THREAD_FUNNELED, &provided);
  const int failures = Catch::Session().run(argc, argv);
  MPI_Finalize();
  return failures == 0 ? EXIT_SUCCESS : EXIT_FAILURE;
}
