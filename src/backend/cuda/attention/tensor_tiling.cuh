/* How each tensor-core kernel spends its registers and shared memory. */
#ifndef YK_BACKEND_CUDA_ATTENTION_TENSOR_TILING_CUH
#define YK_BACKEND_CUDA_ATTENTION_TENSOR_TILING_CUH

#include "backend/cuda/attention/tiles.cuh"

/* Each of these costs registers and compile time, so only the widths that models use have it. */
constexpr int narrowest_capped_width = 128, widest_biased_width = 128, disentangled_width = 64;

enum class generation { turing, ampere };

/* See tiles.cuh for the other fields. */
struct tensor_tiling {
    int warp_rows, tile_rows, step;
    int held_operands; /* how many stay in registers; the rest are read again in each step */
    int least_blocks;
    int splits = 1, warps = 4;
};

/* Shared memory is slower than the tensor cores unless each ldmatrix feeds about four mma, which
 * takes 32 rows in a warp and its operands in registers. Each entry goes as far towards that as it
 * can without spilling, on every chip that the module is built for. Up to a width of 64, two blocks
 * fit the shared memory of any multiprocessor. Above 128 a head is split among warps, since
 * the sums of more columns leave no room for the rest, except in Ampere's forward pass at 256. */
constexpr tensor_tiling tiling_for(generation chip, int width, making goal, bool disentangled)
{
    /* Short warps leave registers for the loads from the position tables, and many hide the wait.
     */
    if (disentangled)
        return {16, 32, 32, operands_of(goal), 2};
    /* Hopper's tensor cores take no longer than the softmax between the matmuls, so a third block
     * keeps them busier. Other chips would spill with that few registers. */
    constexpr int forward_blocks = YK_COMPILING_FOR_HOPPER ? 3 : 2;
    /* By width (32 to 512), and then for out, the queries' gradients and the keys'. */
    constexpr tensor_tiling ampere[5][3] = {
        {{32, 64, 32, 1, forward_blocks}, {32, 64, 32, 2, 2}, {32, 64, 32, 2, 2}},
        {{32, 64, 32, 1, forward_blocks}, {32, 32, 32, 2, 2}, {32, 32, 16, 1, 2}},
        {{32, 32, 32, 0, 2}, {16, 32, 32, 2, 2}, {16, 32, 32, 1, 2}},
        {{16, 16, 16, 1, 2}, {16, 16, 16, 2, 2, 2}, {16, 16, 16, 1, 2, 2}},
        {{16, 16, 16, 1, 2, 4}, {16, 16, 16, 2, 2, 4}, {16, 16, 16, 1, 2, 4}},
    };
    constexpr tensor_tiling turing[5][3] = {
        {{32, 64, 32, 1, 2}, {32, 64, 32, 2, 2}, {32, 32, 32, 2, 2}},
        {{32, 64, 32, 1, 2}, {32, 32, 16, 2, 2}, {32, 16, 16, 1, 2}},
        {{16, 16, 16, 1, 2}, {16, 16, 16, 2, 2}, {16, 16, 16, 1, 2}},
        {{16, 16, 16, 1, 1, 2, 8}, {16, 16, 16, 2, 1, 2, 8}, {16, 16, 16, 1, 1, 2, 8}},
        {{16, 16, 16, 1, 1, 4}, {16, 16, 16, 2, 1, 4}, {16, 16, 16, 1, 1, 4}},
    };
    const int size = width == 512 ? 4 : width == 256 ? 3 : width / 64;
    return (chip == generation::ampere ? ampere : turing)[size][int(goal)];
}

#endif
