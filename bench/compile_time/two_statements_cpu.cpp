// One pointwise statement and one row sum, on the CPU.

#include <tensorkit/tensorkit.hpp>

using Floats = tensorkit::Tensor<float>;

void run(const Floats& out, const Floats& sums, const Floats& a, const Floats& b) {
  out.assign(a + b * 2.5F);
  sums.assign(tensorkit::sum(a, 1));
}
