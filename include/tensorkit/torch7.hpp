#pragma once

// Torch7's names and conventions, for porting old code. Call them qualified: `tk::torch7::cadd(a, 2, b)`.
//
// - The tensors of one call have one element type. Scalars convert to it, and pointwise results keep it.
// - Nothing broadcasts. Tensors of equal element count pair up in row-major order, under the first one's shape.
// - A reduced dimension stays, with extent 1.
//
// Unlike in Torch7, dimensions and indices count from 0, NaN propagates, and results are lazy expressions.

#include <tensorkit/tensorkit.hpp>
#include <tensorkit/torch7/layers.hpp>
#include <tensorkit/torch7/pointwise.hpp>
#include <tensorkit/torch7/reduction.hpp>
