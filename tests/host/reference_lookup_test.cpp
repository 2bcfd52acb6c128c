// The gradient of a lookup has kernels of its own, which a back end from outside the library does not provide.

#include <cstdint>

#include "support/reference_backend.hpp"
#include "support/testing.hpp"

namespace reference_lookup_test {

using namespace testing;

TEST_CASE("a third back end gets the gradients of lookups", "[backend]") {
  const auto index = tk::tensor<std::int64_t>({2, 0, 2}, Reference{});
  const auto x = tk::tensor<float>({{1, 2}, {3, 4}, {5, 6}}, Reference{});
  const auto selected = [&](const auto& v) { return tk::index_select(v, 0, index); };
  check_equal(tk::vjp(selected, x, x), {3, 4, 0, 0, 6, 8});
}

}  // namespace reference_lookup_test
