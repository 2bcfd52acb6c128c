// The unit of compile time: a file that only includes CUB's block reduce.

#include <cub/block/block_reduce.cuh>
