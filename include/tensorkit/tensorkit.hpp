#pragma once

// All of tensorkit's core: the CPU back end under any compiler, and CUDA as well under nvcc.

#include <tensorkit/autodiff/checkpoint.hpp>
#include <tensorkit/autodiff/grad.hpp>
#include <tensorkit/autodiff/parameters.hpp>
#include <tensorkit/autodiff/var.hpp>
#include <tensorkit/backend/cpu/cpu.hpp>
#include <tensorkit/io/npy.hpp>
#include <tensorkit/io/print.hpp>
#include <tensorkit/ops/activation.hpp>
#include <tensorkit/ops/advanced_indexing.hpp>
#include <tensorkit/ops/arithmetic.hpp>
#include <tensorkit/ops/batch_norm.hpp>
#include <tensorkit/ops/cast.hpp>
#include <tensorkit/ops/class_loss.hpp>
#include <tensorkit/ops/classification.hpp>
#include <tensorkit/ops/comparison.hpp>
#include <tensorkit/ops/concatenation.hpp>
#include <tensorkit/ops/criterion.hpp>
#include <tensorkit/ops/cross.hpp>
#include <tensorkit/ops/derived_reduction.hpp>
#include <tensorkit/ops/distance.hpp>
#include <tensorkit/ops/division.hpp>
#include <tensorkit/ops/exponential.hpp>
#include <tensorkit/ops/extrema.hpp>
#include <tensorkit/ops/indexing.hpp>
#include <tensorkit/ops/interpolation.hpp>
#include <tensorkit/ops/logical.hpp>
#include <tensorkit/ops/matrices.hpp>
#include <tensorkit/ops/norm.hpp>
#include <tensorkit/ops/normalization.hpp>
#include <tensorkit/ops/pooling.hpp>
#include <tensorkit/ops/probability_loss.hpp>
#include <tensorkit/ops/random.hpp>
#include <tensorkit/ops/random_integers.hpp>
#include <tensorkit/ops/ranking_loss.hpp>
#include <tensorkit/ops/reduction.hpp>
#include <tensorkit/ops/regression_loss.hpp>
#include <tensorkit/ops/rounding.hpp>
#include <tensorkit/ops/shape.hpp>
#include <tensorkit/ops/smooth_activation.hpp>
#include <tensorkit/ops/special.hpp>
#include <tensorkit/ops/trigonometric.hpp>
#include <tensorkit/tensor/evaluate.hpp>
#include <tensorkit/tensor/explain.hpp>
#include <tensorkit/tensor/factories.hpp>
#include <tensorkit/tensor/foreach.hpp>
#include <tensorkit/tensor/tensor.hpp>
#include <tensorkit/tensor/transfer.hpp>
#include <tensorkit/version.hpp>

#if defined(__CUDACC__)
#include <tensorkit/backend/cuda/cuda.cuh>
#endif
