// Run under mpiexec, with any number of ranks.

#include <cstdint>
#include <cstdlib>

#include <catch2/catch_session.hpp>

#include <tensorkit/mpi.hpp>

#include "linked/shard_checks.hpp"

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
