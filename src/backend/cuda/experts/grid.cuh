/* How grouped matmuls are cut into tiles. The groups' sizes are known only on the device, so the
 * grid has enough blocks for any sizes, and each block finds out for itself which tile it has. */
#ifndef YK_BACKEND_CUDA_EXPERTS_GRID_CUH
#define YK_BACKEND_CUDA_EXPERTS_GRID_CUH

#include "backend/cuda/quantized_chunk.cuh"
#include "backend/cuda/reduce.cuh"

constexpr int tile_side = 128; /* of the result that a block makes */

/* Either kernel's arguments. The groups cut m, or for a weight's gradient k. */
struct grouped_problem {
    yk_matrix out, a, b;
    yk_quantized_tensor codes; /* stand for b, if they are quantized */
    yk_groups groups;
    int32_t m, n, k;
    bool a_transposed; /* it is a weight's gradient */
    bool b_transposed, accumulate;

    __host__ __device__ bool is_quantized() const
    {
        return codes.shape.quantization != YK_UNQUANTIZED;
    }
};

/* What is left of a matrix for one tile, as it is stored. Whatever lies beyond reads as 0. */
struct tile_window {
    int64_t first_row;
    int32_t first_col, rows, cols;

    YK_DEVICE bool has(int row, int col) const
    {
        return row < rows && col < cols;
    }
    YK_DEVICE chunk_place place(int row, int col) const
    {
        return {first_row + row, first_col + col, first_col + cols};
    }
    YK_DEVICE void advance(bool along_rows, int depth)
    {
        if (along_rows) {
            first_col += depth;
            cols -= depth;
        } else {
            first_row += depth;
            rows -= depth;
        }
    }
};

struct tile_job {
    tile_window out, a, b;
    int32_t k;

    YK_DEVICE bool is_empty(const grouped_problem &problem) const
    {
        return out.rows <= 0 || (k == 0 && problem.accumulate);
    }
};

/* A group's tiles are numbered from here on. That leaves it enough, with at most one to spare. */
YK_DEVICE int first_tile_of(const yk_groups &groups, int group)
{
    return load_global(groups.starts + group) / tile_side + group;
}

inline int64_t blocks_for(const grouped_problem &problem)
{
    const int64_t count = problem.groups.count;
    const int64_t down = problem.a_transposed ? count * divide_up(problem.m, tile_side)
                                              : problem.groups.rows / tile_side + count;
    return problem.groups.rows ? down * divide_up(problem.n, tile_side) : 0;
}

/* Neighbouring blocks share their rows of a, and their group's matrix, in the L2 cache. Whole warps
 * must call it. */
YK_DEVICE tile_job own_job(const grouped_problem &problem)
{
    const yk_groups &groups = problem.groups;
    const int across = divide_up(problem.n, tile_side), tile = int(blockIdx.x) / across;
    const int col = int(blockIdx.x) % across * tile_side, cols = problem.n - col;
    if (problem.a_transposed) {
        const int down = divide_up(problem.m, tile_side);
        const int group = tile / down, row = tile % down * tile_side, rows = problem.m - row;
        const int first = load_global(groups.starts + group);
        const int k = load_global(groups.starts + group + 1) - first;
        return {{int64_t(group) * problem.m + row, col, rows, cols},
                {first, row, k, rows},
                {first, col, k, cols},
                k};
    }
    int begun = 0;
    for (int group = lane_index(); group < groups.count; group += warp_size)
        begun += first_tile_of(groups, group) <= tile;
    const int group = lanes_sum<warp_size>(begun) - 1;
    const int first =
        load_global(groups.starts + group) + (tile - first_tile_of(groups, group)) * tile_side;
    const int rows = load_global(groups.starts + group + 1) - first;
    const tile_window b = problem.b_transposed
                              ? tile_window{int64_t(group) * problem.n + col, 0, cols, problem.k}
                              : tile_window{int64_t(group) * problem.k, col, problem.k, cols};
    return {{first, col, rows, cols}, {first, 0, rows, problem.k}, b, problem.k};
}

YK_DEVICE void store_sums(const grouped_problem &problem, const tile_window &out, int row, int col,
                          chunk sums)
{
    if (!out.has(row, col))
        return;
    if (problem.accumulate)
        sums += load_chunk(problem.out, out.place(row, col));
    store_chunk(problem.out, out.place(row, col), sums);
}

/* For a and b in one 16-bit dtype, or a quantized b, whose rows are whole and aligned chunks. */
void launch_tensor_tiles(yk_device *device, const char *name, const grouped_problem &problem);

#endif
