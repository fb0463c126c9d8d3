/* What both directions of LayerNorm and RMSNorm share. Each thread keeps one chunk of a row in
 * registers, so the row is read once. A row too wide for that is cut into slices: each slice's
 * block reads the whole row for the statistics and writes only its own part. */
#ifndef YK_BACKEND_CUDA_NORM_CUH
#define YK_BACKEND_CUDA_NORM_CUH

#include "backend/cuda/split_chunk.cuh"

constexpr int max_norm_threads = 512;

inline int norm_threads(int64_t cols)
{
    return threads_for_row(split_width(cols), max_norm_threads);
}

inline int64_t norm_slices(int64_t cols)
{
    return divide_up(split_width(cols) / chunk_size, norm_threads(cols));
}

/* `args` are those of either direction. */
template <class norm_args>
YK_DEVICE chunk load_weights(const norm_args &args, const split_place &at)
{
    chunk weight = load_chunk(as_matrix(args.weight), at);
    YK_UNROLLED(i, chunk_size)
        weight[i] += args.weight_offset;
    return weight;
}

/* Where a row lies in matrices that have several side by side. */
struct row_place {
    int64_t row, first_col;

    YK_DEVICE row_place(int64_t index, int parts, int64_t cols)
        : row(parts == 1 ? index : index / parts), first_col((index - row * parts) * cols)
    {
    }
    YK_DEVICE yk_matrix in(const yk_matrix &matrix) const
    {
        return {address_of(matrix, row, first_col), matrix.dtype, 0};
    }
};

#endif
