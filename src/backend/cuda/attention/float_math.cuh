/* Attention's matmuls in fp32 on the ordinary cores, for any dtype, head_dim and alignment.
 * `width` is head_dim, rounded up with zeros. See tiles.cuh for the interface. */
#ifndef YK_BACKEND_CUDA_ATTENTION_FLOAT_MATH_CUH
#define YK_BACKEND_CUDA_ATTENTION_FLOAT_MATH_CUH

#include "backend/cuda/attention/tiles.cuh"

template <int width, making goal, bool with_positions> struct float_math {
    static constexpr bool compiled = true, disentangled = with_positions;
    static constexpr bool can_bias = !disentangled, can_cap = !disentangled;
    static constexpr rows_are side = side_of(goal);
    /* Wider heads get shorter tiles, so that all fit in a T4's shared memory. The widest leave it
     * no room for a warp's own tokens, and read those from global memory in each step. */
    static constexpr bool keeps_own = width <= 256;
    static constexpr int warps = keeps_own ? smaller(4, 256 / width) : 4, fewest_warps = warps;
    static constexpr int warp_rows = band_rows, tile_rows = keeps_own ? 8 * warps : 8;
    static constexpr int step = tile_rows, stages = 1, least_blocks = 1, splits = 1;
    static constexpr int out_cols = smaller(width, 128), slices = width / out_cols;
    static constexpr int chunks_per_row = width / chunk_size;
    /* A row's four lanes have a chunk each of every strip of columns. */
    static constexpr int strip_cols = lanes_per_row * chunk_size, strips = out_cols / strip_cols;

    /* The padding spreads the tokens that a warp reads together over the banks. */
    struct alignas(16) token {
        float4 at[width / 4 + 1];
    };

    static YK_DEVICE yk_dtype dtype_of(const yk_matrix &matrix)
    {
        return matrix.dtype;
    }

    static YK_DEVICE chunk_place place_in(const slab &of, int row, int col)
    {
        return {of.first_row + row, of.first_col + col, of.first_col + of.cols};
    }

    static YK_DEVICE chunk chunk_or_zeros(const slab &from, int row, int col)
    {
        return row < from.rows ? load_chunk(from.matrix, place_in(from, row, col)) : chunk{};
    }

    /* `threads` threads call this, and the caller is number `thread` of them. */
    static YK_DEVICE void fill(token *to, int rows, const slab &from, int thread, int threads)
    {
#pragma unroll 1
        for (int i = thread; i < rows * chunks_per_row; i += threads) {
            const int row = i / chunks_per_row, col = i % chunks_per_row * chunk_size;
            const chunk x = chunk_or_zeros(from, row, col);
            to[row].at[col / 4] = {x[0], x[1], x[2], x[3]};
            to[row].at[col / 4 + 1] = {x[4], x[5], x[6], x[7]};
        }
    }

    struct loader {
        slab source;

        YK_DEVICE void request(token * /* to */, const slab &from)
        {
            source = from;
        }

        YK_DEVICE void deliver(token *to) const
        {
            fill(to, tile_rows, source, thread_index(), warps * warp_size);
        }
    };

    using own_memory = std::conditional_t<keeps_own, token[operands_of(goal)][warp_rows], char>;

    /* Nothing is read until it is needed. */
    static YK_DEVICE slab fetch(const slab &from)
    {
        return from;
    }

    static YK_DEVICE float row_dot(const slab &a, const slab &b, int r)
    {
        float sum = 0;
#pragma unroll 1
        for (int col = place_in_row() * chunk_size; col < a.cols; col += strip_cols) {
            const chunk x = chunk_or_zeros(a, token_at<side>(r), col);
            const chunk y = chunk_or_zeros(b, token_at<side>(r), col);
            YK_UNROLLED(i, chunk_size)
                sum += x[i] * y[i];
        }
        return sum;
    }

    template <int index> static YK_DEVICE auto keep(const slab &own, own_memory &memory)
    {
        if constexpr (keeps_own) {
            fill(memory[index], warp_rows, own, lane_index(), warp_size);
            __syncwarp();
            return static_cast<const token *>(memory[index]);
        } else {
            return own;
        }
    }

    static YK_DEVICE chunk chunk_of(const token &from, int col)
    {
        const float4 low = from.at[col / 4], high = from.at[col / 4 + 1];
        return {{low.x, low.y, low.z, low.w, high.x, high.y, high.z, high.w}};
    }

    static YK_DEVICE fragment<warp_rows, step> dot(const slab &own, const token *other,
                                                   int head_dim)
    {
        fragment<warp_rows, step> products = {};
#pragma unroll 1
        for (int col = 0; col < head_dim; col += chunk_size)
            YK_UNROLLED(r, products.lane_rows) {
                const chunk a = chunk_or_zeros(own, token_at<side>(r), col);
                YK_UNROLLED(c, products.lane_cols) {
                    const chunk b = chunk_of(other[col_at(c)], col);
                    YK_UNROLLED(i, chunk_size)
                        products.at(r, c) += a[i] * b[i];
                }
            }
        return products;
    }

    static YK_DEVICE fragment<warp_rows, step> dot(const token *own, const token *other,
                                                   int head_dim)
    {
        fragment<warp_rows, step> products = {};
#pragma unroll 2
        for (int k = 0; k < divide_up(head_dim, 4); k++) {
            YK_UNROLLED(r, products.lane_rows)
                YK_UNROLLED(c, products.lane_cols) {
                    const float4 a = own[token_at<side>(r)].at[k], b = other[col_at(c)].at[k];
                    float &product = products.at(r, c);
                    product = product + a.x * b.x + a.y * b.y + a.z * b.z + a.w * b.w;
                }
        }
        return products;
    }

    /* Sums keep a fragment's rows but not its columns: a lane has this chunk of each strip. */
    static YK_DEVICE int first_col_in(int strip)
    {
        return int(blockIdx.y) * out_cols + strip * strip_cols + place_in_row() * chunk_size;
    }

    static YK_DEVICE void add_token(fragment<warp_rows, out_cols> &sums, const float (&weights)[2],
                                    const token &other)
    {
        YK_UNROLLED(strip, strips) {
            const chunk x = chunk_of(other, first_col_in(strip));
            YK_UNROLLED(r, sums.lane_rows)
                YK_UNROLLED(i, chunk_size)
                    sums.at(r, strip * chunk_size + i) += weights[r] * x[i];
        }
    }

    static YK_DEVICE void accumulate(fragment<warp_rows, out_cols> &sums,
                                     const fragment<warp_rows, step> &weights, const token *other)
    {
        /* The lanes of a row take turns to hand their weights to the rest. */
#pragma unroll 1
        for (int holder = 0; holder < lanes_per_row; holder++) {
            const int lane = lane_index() - place_in_row() + holder;
            YK_UNROLLED(c, weights.lane_cols) {
                const float pair[2] = {__shfl_sync(all_lanes, weights.at(0, c), lane),
                                       __shfl_sync(all_lanes, weights.at(1, c), lane)};
                add_token(sums, pair, other[holder * 2 + col_offset(c)]);
            }
        }
    }

    /* A store of any dtype and alignment is much code, so the loop stays rolled. Each round picks
     * its chunk by comparisons, since an index would move the sums out of the registers. */
    static YK_DEVICE void store(const slab &to, const fragment<warp_rows, out_cols> &sums,
                                own_memory & /* memory */)
    {
#pragma unroll 1
        for (int round = 0; round < sums.lane_rows * strips; round++) {
            chunk x = {};
            YK_UNROLLED(other, sums.lane_rows * strips)
                YK_UNROLLED(i, chunk_size)
                    x[i] = other == round ? sums.at(other / strips, other % strips * chunk_size + i)
                                          : x[i];
            const int row = token_at<side>(round / strips);
            if (row < to.rows)
                store_chunk(to.matrix, place_in(to, row, first_col_in(round % strips)), x);
        }
    }
};

#endif
