// One pointwise statement and one row sum.

#include <tensorkit/tensorkit.hpp>

namespace tk = tensorkit;
using Matrix = tk::Tensor<float, tk::Cuda>;

void two_statements(const Matrix& a, const Matrix& b, const Matrix& out, const Matrix& sums) {
  out.assign(tk::sigmoid(a) * b + 1);
  sums.assign(tk::sum(a, 1));
}
