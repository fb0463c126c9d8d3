/* A chunk in two halves, 32 columns apart, for kernels that write fp32. Memory moves in sectors of
 * 32 bytes, and a thread stores 16 at once. Eight neighbouring fp32 elements would take two stores
 * that each half fill the warp's sectors. Here eight lanes share 64 columns, so each store of
 * theirs is one unbroken run. */
#ifndef YK_BACKEND_CUDA_SPLIT_CHUNK_CUH
#define YK_BACKEND_CUDA_SPLIT_CHUNK_CUH

#include "backend/cuda/chunk.cuh"

constexpr int half_size = chunk_size / 2, split_lanes = 8;
constexpr int half_gap = split_lanes * half_size, split_span = 2 * half_gap;

/* As with chunk_place, what lies at or beyond `cols` reads as 0 and is not written. */
struct split_place {
    int64_t row, col, cols;

    /* The `index`th chunk of a row. */
    YK_DEVICE explicit split_place(int64_t own_row, int64_t index, int64_t row_cols)
        : row(own_row), col(index / split_lanes * split_span + index % split_lanes * half_size),
          cols(row_cols)
    {
    }
    YK_DEVICE split_place in_row(int64_t other) const
    {
        split_place moved = *this;
        moved.row = other;
        return moved;
    }
    YK_DEVICE int64_t column(int i) const
    {
        return col + (i / half_size * half_gap + i % half_size);
    }
    YK_DEVICE bool has(int i) const
    {
        return column(i) < cols;
    }
};

struct alignas(8) two_words {
    uint32_t first, second;
};

YK_DEVICE bool moves_as_vectors(const char *address, yk_dtype dtype, const split_place &at)
{
    const uintptr_t misplaced_bits = dtype == YK_F32 ? 15 : 7;
    return at.has(chunk_size - 1) && (reinterpret_cast<uintptr_t>(address) & misplaced_bits) == 0;
}

YK_DEVICE packed_chunk fetch(const yk_matrix &matrix, const split_place &at)
{
    const char *address = address_of(matrix, at.row, at.col);
    const auto *as_fp32 = reinterpret_cast<const uint32_t *>(address);
    const auto *as_16_bits = reinterpret_cast<const uint16_t *>(address);
    const bool is_whole = moves_as_vectors(address, matrix.dtype, at);
    packed_chunk packed = {};
    if (is_whole && matrix.dtype == YK_F32) {
        load_vector(packed.words, address);
        load_vector(packed.words + half_size, address + half_gap * sizeof *as_fp32);
    } else if (is_whole) {
        const two_words low = load_global(reinterpret_cast<const two_words *>(as_16_bits));
        const two_words high =
            load_global(reinterpret_cast<const two_words *>(as_16_bits + half_gap));
        packed = {{low.first, low.second, high.first, high.second}};
    } else if (matrix.dtype == YK_F32) {
        YK_UNROLLED(i, chunk_size)
            if (at.has(i))
                packed.words[i] = load_global(as_fp32 + (at.column(i) - at.col));
    } else {
        YK_UNROLLED(i, chunk_size)
            if (at.has(i))
                packed.words[i / 2] |= uint32_t(load_global(as_16_bits + (at.column(i) - at.col)))
                                       << i % 2 * 16;
    }
    return packed;
}

YK_DEVICE chunk load_chunk(const yk_matrix &matrix, const split_place &at)
{
    return unpack(fetch(matrix, at), matrix.dtype);
}

YK_DEVICE void store_chunk(const yk_matrix &matrix, const split_place &at, const chunk &x)
{
    char *address = address_of(matrix, at.row, at.col);
    auto *as_fp32 = reinterpret_cast<uint32_t *>(address);
    auto *as_16_bits = reinterpret_cast<uint16_t *>(address);
    const bool is_whole = moves_as_vectors(address, matrix.dtype, at);
    const packed_chunk packed = pack(x, matrix.dtype);
    const uint32_t *words = packed.words;
    if (is_whole && matrix.dtype == YK_F32) {
        store_vector(address, words);
        store_vector(address + half_gap * sizeof *as_fp32, words + half_size);
    } else if (is_whole) {
        store_global(reinterpret_cast<two_words *>(as_16_bits), two_words{words[0], words[1]});
        store_global(reinterpret_cast<two_words *>(as_16_bits + half_gap),
                     two_words{words[2], words[3]});
    } else if (matrix.dtype == YK_F32) {
        YK_UNROLLED(i, chunk_size)
            if (at.has(i))
                store_global(as_fp32 + (at.column(i) - at.col), words[i]);
    } else {
        YK_UNROLLED(i, chunk_size)
            if (at.has(i))
                store_global(as_16_bits + (at.column(i) - at.col),
                             uint16_t(words[i / 2] >> i % 2 * 16));
    }
}

/* The columns that a row's split chunks cover, for thread_per_chunk() and threads_for_row(). */
__host__ __device__ inline int64_t split_width(int64_t cols)
{
    return divide_up(cols, split_span) * split_span;
}

/* This thread's chunk in the grid of thread_per_chunk(rows, split_width(cols)). */
YK_DEVICE split_place own_split_chunk(int64_t cols)
{
    const chunk_place whole = own_chunk(split_width(cols));
    return split_place(whole.row, whole.col / chunk_size, cols);
}

#endif
