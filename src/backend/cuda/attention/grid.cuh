/* Which tokens each block owns, and the order in which blocks start.
 *
 * The grid has a block for each tile of the longest row, in each head of each row; blocks past the
 * end of a shorter row leave at once. Blocks with the most work start first, so that short ones
 * fill the kernel's end. That order holds within a group of heads, not over the whole grid: a
 * head's blocks read the same tokens, which must still be in the L2 cache. */
#ifndef YK_BACKEND_CUDA_ATTENTION_GRID_CUH
#define YK_BACKEND_CUDA_ATTENTION_GRID_CUH

#include "backend/cuda/attention/tiles.cuh"

struct token_range {
    int first, count;

    YK_DEVICE int last() const
    {
        return first + count - 1;
    }
};

struct block_order {
    unsigned tiles;       /* in the longest row */
    unsigned group_heads; /* counted through the rows */
};

struct attention_grid {
    launch_shape shape;
    block_order order;
};

template <class Math>
attention_grid plan_grid(yk_device *device, const yk_attention_args &args, size_t shared_size)
{
    constexpr bool owns_queries = Math::side == rows_are::queries;
    /* A warp past its row's end is idle, yet holds registers. So rows that on average would leave a
     * warp idle get smaller blocks. The size of a block changes no result. */
    const bool short_rows = args.q_tokens / args.row_count <= (Math::warps - 1) * Math::warp_rows;
    const int warps = short_rows ? Math::fewest_warps : Math::warps;
    const int longest = owns_queries ? args.max_q_count : args.max_kv_count;
    const int tiles =
        divide_up(larger(longest, 1), int64_t(warps / Math::splits) * Math::warp_rows);
    const int64_t heads = int64_t(args.row_count) * (owns_queries ? args.heads : args.kv_heads);

    constexpr int group_warps_per_multiprocessor = 16; /* about twice what it runs at once */
    const int group_blocks =
        yk_cuda(device)->multiprocessors * group_warps_per_multiprocessor / warps;
    return {{heads * tiles, warps * warp_size, shared_size, Math::slices},
            {unsigned(tiles), unsigned(divide_up(group_blocks, tiles))}};
}

/* The shuffle shows the compiler that the lanes agree. Loops and branches that follow from this are
 * then known not to diverge, and their state can stay in the warp's uniform registers. */
YK_DEVICE int uniform_warp_index()
{
    return __shfl_sync(all_lanes, warp_index(), 0);
}

struct block_task {
    unsigned row;
    int head;
    int warp_in_block;
    token_range block, warp; /* the tokens that they own */
};

/* The tokens for whose sake a warp takes a step. Warps that split a head meet at barriers. */
template <class Math> YK_DEVICE token_range stepping_tokens(const block_task &task)
{
    return Math::splits > 1 ? task.block : task.warp;
}

template <class Math>
YK_DEVICE block_task own_task(const yk_attention_args &args, block_order order)
{
    constexpr bool owns_queries = Math::side == rows_are::queries;
    const unsigned heads = owns_queries ? args.heads : args.kv_heads;
    /* Counting from the grid's end makes the last group a whole one. */
    const unsigned from_end = gridDim.x - 1 - blockIdx.x;
    const unsigned group_start = from_end / (order.group_heads * order.tiles) * order.group_heads;
    const unsigned group_heads = smaller(order.group_heads, args.row_count * heads - group_start);
    const unsigned in_group = from_end - group_start * order.tiles;
    const unsigned head = group_start + in_group % group_heads, rank = in_group / group_heads;

    /* Later tiles have more work, being in the longer rows; but causal keys have less. */
    const unsigned tile = !owns_queries && args.causal ? order.tiles - 1 - rank : rank;
    const int block_rows = int(blockDim.x / warp_size / Math::splits) * Math::warp_rows;
    const int first = int(tile) * block_rows;
    const int warp = uniform_warp_index();
    return {head / heads,
            int(head % heads),
            warp,
            {first, block_rows},
            {first + warp / Math::splits * Math::warp_rows, Math::warp_rows}};
}

#endif
