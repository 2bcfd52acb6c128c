#pragma once

// Matrix products and linear layers, through CBLAS and cuBLAS. Link the one for the back ends that they are used on.

#include <tensorkit/ops/linear.hpp>
#include <tensorkit/ops/linear_cross_entropy.hpp>
#include <tensorkit/ops/matmul.hpp>
#include <tensorkit/tensorkit.hpp>
