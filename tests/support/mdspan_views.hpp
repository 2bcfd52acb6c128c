#pragma once

#include <cstdint>

#include <tensorkit/mdspan.hpp>

namespace testing {

/// Converts transposed, stepped and empty views to the strided mdspan M of rank 3, and counts the elements that it
/// places at another address than the tensor does.
template <class M>
int misplaced_in_mdspans() {
  namespace tk = tensorkit;
  int misplaced = 0;
  for (const tk::Shape& shape : {tk::Shape{3, 1, 4}, tk::Shape{2, 3, 5}, tk::Shape{1, 1, 3}, tk::Shape{2, 0, 3}}) {
    const auto whole = tk::empty<float>(shape);
    for (int variant = 0; variant < 27; ++variant) {
      const auto x = whole.slice(2, 0, shape[2], 1 + variant / 9).transpose(variant % 3, variant / 3 % 3);
      const M view = tk::to_mdspan<M>(x);
      misplaced += static_cast<std::int64_t>(view.size()) == x.numel() ? 0 : 1;
      for (int n = 0; n < x.numel(); ++n) {
        const auto k = n % x.size(2), j = n / x.size(2) % x.size(1), i = n / x.size(2) / x.size(1);
        misplaced += view.data_handle() + view.mapping()(i, j, k) == x[i][j][k].data() ? 0 : 1;
      }
    }
  }
  return misplaced;
}

}  // namespace testing
