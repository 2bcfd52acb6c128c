#pragma once

// The matrix product, through CBLAS and cuBLAS. Link the one for the back ends that it is used on.

#include <tensorkit/ops/matmul.hpp>
#include <tensorkit/tensorkit.hpp>
