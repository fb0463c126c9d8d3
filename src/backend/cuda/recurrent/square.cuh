/* A block's products of square tiles, with sums in fp32. `Element` is what the operands are stored
 * as: float for the ordinary cores, or bf16 for the tensor cores of sm_80 and later.
 *
 * Each of eight warps has 32 by 16 of a product, and each thread 4 by 4. */
#ifndef YK_BACKEND_CUDA_RECURRENT_SQUARE_CUH
#define YK_BACKEND_CUDA_RECURRENT_SQUARE_CUH

#include <type_traits>

#include "backend/cuda/chunk.cuh"
#include "backend/cuda/reduce.cuh"

constexpr int square_size = 64, square_threads = 256, own_size = 4;
constexpr int warps_across = 4, warps_down = 2, lanes_across = 4;

using bf16 = uint16_t;

template <class Element> constexpr bool is_float = std::is_same_v<Element, float>;
template <class Element> constexpr bool is_compiled = is_float<Element> || YK_COMPILING_FOR_AMPERE;
template <class Element> constexpr int vector_elements = sizeof(uint4) / sizeof(Element);

/* In shared memory. The padding spreads the rows that are read together over the banks. */
template <class Element> struct alignas(16) square {
    Element at[square_size][square_size + vector_elements<Element>];
};

/* In global memory, with aligned rows. Those from `rows` on read as zeros, and are not written. */
template <class Element> struct square_source {
    Element *data;
    int stride, rows;

    YK_DEVICE Element *at(int row, int col) const
    {
        return data + row * stride + col;
    }
    YK_DEVICE yk_matrix matrix() const
    {
        return {data, is_float<Element> ? YK_F32 : YK_BF16, stride};
    }
};

/* The tensor cores fix which rows a thread has. Otherwise they are neighbours, and load as one. */
template <class Element> YK_DEVICE int own_row(int i)
{
    const int first = warp_index() / warps_across * 32, group = lane_index() / lanes_across;
    return first + (is_float<Element> ? own_size * group + i : group + 8 * i);
}

YK_DEVICE int own_col(int j)
{
    return warp_index() % warps_across * 16 + j / 2 * 8 + lane_index() % lanes_across * 2 + j % 2;
}

#define YK_FOR_OWN(i, j)     \
    YK_UNROLLED(i, own_size) \
        YK_UNROLLED(j, own_size)

/* A thread's part of a product, in the order of mma's registers. */
struct square_sums {
    float values[own_size * own_size];

    YK_DEVICE float &at(int i, int j)
    {
        return values[i / 2 * 8 + j / 2 * 4 + i % 2 * 2 + j % 2];
    }
    YK_DEVICE float at(int i, int j) const
    {
        return values[i / 2 * 8 + j / 2 * 4 + i % 2 * 2 + j % 2];
    }
    YK_DEVICE void operator+=(const square_sums &other)
    {
        YK_UNROLLED(i, own_size * own_size)
            values[i] += other.values[i];
    }
};

/* Two neighbours of a row, as they are stored. */
template <class Element> using pair_of = std::conditional_t<is_float<Element>, float2, uint32_t>;

template <class Element>
YK_DEVICE pair_of<Element> pair_at(const square_sums &sums, int i, int half)
{
    if constexpr (is_float<Element>)
        return {sums.at(i, 2 * half), sums.at(i, 2 * half + 1)};
    else
        return pack_bf16(sums.at(i, 2 * half), sums.at(i, 2 * half + 1));
}

/* A thread's part of a tile, on its way from global memory. It waits at its first use. */
template <class Element> struct fetched_sums {
    pair_of<Element> pairs[own_size][2];

    YK_DEVICE square_sums unpacked() const
    {
        square_sums sums;
        YK_FOR_OWN(i, j) {
            if constexpr (is_float<Element>)
                sums.at(i, j) = j % 2 ? pairs[i][j / 2].y : pairs[i][j / 2].x;
            else
                sums.at(i, j) = __uint_as_float(pairs[i][j / 2] >> j % 2 * 16 << 16);
        }
        return sums;
    }
};

template <class Element> YK_DEVICE fetched_sums<Element> fetch_sums(square_source<Element> from)
{
    fetched_sums<Element> own = {};
    YK_UNROLLED(i, own_size)
        YK_UNROLLED(half, 2)
            if (own_row<Element>(i) < from.rows)
                own.pairs[i][half] = load_global(reinterpret_cast<const pair_of<Element> *>(
                    from.at(own_row<Element>(i), own_col(2 * half))));
    return own;
}

template <class Element>
YK_DEVICE void store_sums(square_source<Element> to, const square_sums &sums)
{
    YK_UNROLLED(i, own_size)
        YK_UNROLLED(half, 2)
            if (own_row<Element>(i) < to.rows)
                store_global(reinterpret_cast<pair_of<Element> *>(
                                 to.at(own_row<Element>(i), own_col(2 * half))),
                             pair_at<Element>(sums, i, half));
}

/* A whole tile on its way to shared memory, in vectors. */
template <class Element> struct fetched_square {
    static constexpr int per_row = square_size / vector_elements<Element>;
    static constexpr int count = square_size * per_row / square_threads;
    uint4 vectors[count];

    static YK_DEVICE int row(int i)
    {
        return thread_index() / per_row + i * (square_threads / per_row);
    }
    static YK_DEVICE int col()
    {
        return thread_index() % per_row * vector_elements<Element>;
    }
};

template <class Element> YK_DEVICE fetched_square<Element> fetch_square(square_source<Element> from)
{
    fetched_square<Element> own = {};
    YK_UNROLLED(i, own.count)
        if (own.row(i) < from.rows)
            own.vectors[i] =
                load_global(reinterpret_cast<const uint4 *>(from.at(own.row(i), own.col())));
    return own;
}

template <class Element>
YK_DEVICE void stage(square<Element> &to, const fetched_square<Element> &from)
{
    YK_UNROLLED(i, from.count)
        *reinterpret_cast<uint4 *>(&to.at[from.row(i)][from.col()]) = from.vectors[i];
}

template <class Element> YK_DEVICE void stage(square<Element> &to, const square_sums &from)
{
    YK_UNROLLED(i, own_size)
        YK_UNROLLED(half, 2)
            *reinterpret_cast<pair_of<Element> *>(&to.at[own_row<Element>(i)][own_col(2 * half)]) =
                pair_at<Element>(from, i, half);
}

/* Which operands of a product are transposed. */
enum class form { plain, a_transposed, b_transposed };

YK_DEVICE void read_four(float (&to)[4], const float &from)
{
    const float4 four = *reinterpret_cast<const float4 *>(&from);
    to[0] = four.x, to[1] = four.y, to[2] = four.z, to[3] = four.w;
}

template <form how>
YK_DEVICE void multiply(square_sums &sums, const square<float> &a, const square<float> &b,
                        int depth)
{
#pragma unroll 2
    for (int first = 0; first < depth; first += 4) {
        float left[4][4], right[4][4]; /* each as its tile has it */
        YK_UNROLLED(n, 4) {
            read_four(left[n], how == form::a_transposed ? a.at[first + n][own_row<float>(0)]
                                                         : a.at[own_row<float>(n)][first]);
            if constexpr (how == form::b_transposed) {
                read_four(right[n], b.at[own_col(n)][first]);
            } else {
                const auto *pairs = reinterpret_cast<const float2 *>(&b.at[first + n][own_col(0)]);
                const float2 low = pairs[0], high = pairs[lanes_across];
                right[n][0] = low.x, right[n][1] = low.y, right[n][2] = high.x,
                right[n][3] = high.y;
            }
        }
        YK_UNROLLED(k, 4)
            YK_FOR_OWN(i, j)
                sums.at(i, j) += (how == form::a_transposed ? left[k][i] : left[i][k]) *
                                 (how == form::b_transposed ? right[j][k] : right[k][j]);
    }
}

template <form how>
YK_DEVICE void multiply(square_sums &sums, const square<bf16> &a, const square<bf16> &b, int depth)
{
    /* A lane names a row of one quarter of 16 by 16. The quarters go down first, or across. */
    const int lane = lane_index(), down_row = lane % 16, down_col = lane / 16 * 8;
    const int across_row = lane / 16 * 8 + lane % 8, across_col = lane / 8 % 2 * 8;
    const int row = warp_index() / warps_across * 32, col = warp_index() % warps_across * 16;
    YK_UNROLLED(step, square_size / 16) {
        const int k = 16 * step;
        if (k >= depth)
            break;
        uint32_t left[4], right[4];
        if constexpr (how == form::b_transposed)
            load_matrices(right, &b.at[col + across_row][k + across_col]);
        else
            load_matrices_transposed(right, &b.at[k + down_row][col + down_col]);
        YK_UNROLLED(band, 2) {
            if constexpr (how == form::a_transposed)
                load_matrices_transposed(left, &a.at[k + across_row][row + 16 * band + across_col]);
            else
                load_matrices(left, &a.at[row + 16 * band + down_row][k + down_col]);
            mma_k16_bf16(&sums.at(2 * band, 0), left, right);
            mma_k16_bf16(&sums.at(2 * band, 2), left, right + 2);
        }
    }
}

/* Whoever writes to it waits at a barrier first. */
template <class Element> union square_memory {
    square<Element> operands[2];
    square<float> wide;
};

/* sums += a b. An operand is a fetched_square or a square_sums, with zeros beyond `depth`. */
template <form how, class Element, class A, class B>
YK_DEVICE void add_product(square_memory<Element> &shared, square_sums &sums, const A &a,
                           const B &b, int depth)
{
    __syncthreads();
    stage(shared.operands[0], a);
    stage(shared.operands[1], b);
    __syncthreads();
    multiply<how>(sums, shared.operands[0], shared.operands[1], smaller(depth, square_size));
}

template <class Element>
YK_DEVICE void spread_wide(square_memory<Element> &shared, const square_sums &sums)
{
    __syncthreads();
    YK_FOR_OWN(i, j)
        shared.wide.at[own_row<Element>(i)][own_col(j)] = sums.at(i, j);
    __syncthreads();
}

/* Writes `rows` of the sums to a matrix of any layout, from `corner` on. */
template <class Element>
YK_DEVICE void write_sums(square_memory<Element> &shared, const square_sums &sums,
                          const yk_matrix &to, chunk_place corner, int rows)
{
    constexpr int per_row = square_size / chunk_size;
    const int col = thread_index() % per_row * chunk_size;
    spread_wide(shared, sums);
#pragma unroll 1
    for (int row = thread_index() / per_row; row < rows; row += square_threads / per_row) {
        chunk x;
        YK_UNROLLED(i, chunk_size)
            x[i] = shared.wide.at[row][col + i];
        store_chunk(to, {corner.row + row, corner.col + col, corner.cols}, x);
    }
}

#endif
