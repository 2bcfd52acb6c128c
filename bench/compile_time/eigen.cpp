// The unit of compile time for g++: the statements of two_statements_cpu.cpp in Eigen's Tensor module, with threads.

#define EIGEN_USE_THREADS
#include <unsupported/Eigen/CXX11/Tensor>

template <int Rank>
using Floats = Eigen::Tensor<float, Rank, Eigen::RowMajor>;

void run(const Eigen::ThreadPoolDevice& pool, Floats<2>& out, Floats<1>& sums, const Floats<2>& a, const Floats<2>& b) {
  out.device(pool) = a + b * 2.5F;
  sums.device(pool) = a.sum(Eigen::array<int, 1>{1});
}
