/* A head that is too wide for one warp's registers is split by columns among Math::splits warps,
 * which own the same tokens. Each then has a part of every dot product, and they add the parts up
 * through shared memory. All the block's warps must take the same steps. */
#ifndef YK_BACKEND_CUDA_ATTENTION_SPLIT_HEAD_CUH
#define YK_BACKEND_CUDA_ATTENTION_SPLIT_HEAD_CUH

#include "backend/cuda/attention/grid.cuh"

template <class Math> struct head_parts {
    static constexpr int rows = score_fragment<Math>::lane_rows;
    static constexpr int vectors = rows * score_fragment<Math>::lane_cols / 4;
    std::conditional_t<(Math::splits > 1), float4[Math::warps][vectors][warp_size], char> shared;

    /* Every warp adds the parts in the same order, and so gets the same bits. */
    template <int cols> YK_DEVICE void add_up(fragment<Math::warp_rows, cols> &x, int warp)
    {
        if constexpr (Math::splits > 1) {
            static_assert(Math::warp_rows == band_rows && cols / 8 <= vectors, "it fits");
            const int lane = reread_lane_index(), first = warp / Math::splits * Math::splits;
            __syncthreads(); /* the last sum has been read */
            YK_UNROLLED(i, cols / 8) {
                const float *own = x.tiles[0][i];
                shared[warp][i][lane] = {own[0], own[1], own[2], own[3]};
            }
            __syncthreads();
            x = {};
            YK_UNROLLED(i, cols / 8)
                YK_UNROLLED(part, Math::splits) {
                    const float4 addend = shared[first + part][i][lane];
                    float *sum = x.tiles[0][i];
                    sum[0] += addend.x, sum[1] += addend.y, sum[2] += addend.z, sum[3] += addend.w;
                }
        }
    }
};

/* Of the warps and blocks that own the same tokens, this one writes what they all have. */
template <class Math> YK_DEVICE bool has_first_columns(const block_task &task)
{
    return blockIdx.y == 0 && task.warp_in_block % Math::splits == 0;
}

#endif
