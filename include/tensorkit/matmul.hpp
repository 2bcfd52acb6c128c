#pragma once

// Matrix products, contractions and linear layers, through CBLAS and cuBLAS. Link the one for each back end in use.

#include <tensorkit/ops/contraction.hpp>
#include <tensorkit/ops/linear.hpp>
#include <tensorkit/ops/linear_cross_entropy.hpp>
#include <tensorkit/ops/matmul.hpp>
#include <tensorkit/tensorkit.hpp>
