/* Chunks of a quantized weight. base/quantized.h has the formats. */
#ifndef YK_BACKEND_CUDA_QUANTIZED_CHUNK_CUH
#define YK_BACKEND_CUDA_QUANTIZED_CHUNK_CUH

#include "backend/cuda/split_chunk.cuh"

/* The codes of a chunk that starts at element `first`, as if that began a word. Where it does, they
 * are one load. */
YK_DEVICE two_words load_int8_codes(const yk_quantized_tensor &tensor, int64_t first, int count)
{
    const uint8_t *codes = static_cast<const uint8_t *>(tensor.values) + first;
    if (count == chunk_size && first % chunk_size == 0)
        return load_global(reinterpret_cast<const two_words *>(codes));
    two_words words = {};
    YK_UNROLLED(i, chunk_size)
        if (i < count)
            (i < 4 ? words.first : words.second) |= uint32_t(load_global(codes + i)) << i % 4 * 8;
    return words;
}

YK_DEVICE chunk int8_chunk(const yk_quantized_tensor &tensor, int64_t row, int64_t first, int count)
{
    const float scale = load_global(tensor.scales + row);
    const two_words words = load_int8_codes(tensor, first, count);
    chunk x;
    YK_UNROLLED(i, chunk_size)
        x[i] = float(int8_t((i < 4 ? words.first : words.second) >> i % 4 * 8)) * scale;
    return x;
}

YK_DEVICE float load_block_scale(const yk_quantized_tensor &tensor, uint64_t element)
{
    const uint64_t block = element / YK_4BIT_BLOCK;
    if (tensor.shape.quantization == YK_4BIT)
        return load_global(tensor.scales + block);
    const float level = load_global(tensor.scale_levels + load_global(tensor.scale_codes + block));
    return level * load_global(tensor.scales + block / YK_NESTED_BLOCK) +
           load_global(tensor.scale_offset);
}

/* The 16 levels share one line of the L1 cache, so a warp looks its codes up at once. */
YK_DEVICE chunk four_bit_chunk(const yk_quantized_tensor &tensor, uint64_t first, int count)
{
    const auto *pairs = static_cast<const uint8_t *>(tensor.values);
    chunk x = {};
    if (count == chunk_size && first % chunk_size == 0) {
        const uint32_t word = load_global(reinterpret_cast<const uint32_t *>(pairs + first / 2));
        const float scale = load_block_scale(tensor, first);
        YK_UNROLLED(i, chunk_size)
            x[i] = load_global(tensor.levels + (word >> (i ^ 1) * 4 & 15)) * scale;
        return x;
    }
    YK_UNROLLED(i, chunk_size)
        if (i < count) {
            const uint64_t element = first + i;
            const uint32_t pair = load_global(pairs + element / 2);
            x[i] = load_global(tensor.levels + (element % 2 ? pair & 15 : pair >> 4)) *
                   load_block_scale(tensor, element);
        }
    return x;
}

/* `at.cols` may end before the tensor's row does, but not before the chunk starts. */
YK_DEVICE chunk dequantize_chunk(const yk_quantized_tensor &tensor, const chunk_place &at)
{
    const int64_t first = at.row * tensor.shape.cols + at.col;
    return tensor.shape.quantization == YK_INT8
               ? int8_chunk(tensor, at.row, first, elements_at(at))
               : four_bit_chunk(tensor, uint64_t(first), elements_at(at));
}

#endif
