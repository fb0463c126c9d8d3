/* A weight matrix in 4 or 8 bits, as bitsandbytes defines those. CUDA files include this too.
 *
 * It is [outputs, inputs] and row-major, with no gaps. Element i, which lies in row r, is:
 *     YK_INT8         values[i] * scales[r]
 *     YK_4BIT         levels[code] * scales[i / 64], where byte i / 2 of `values` has the code, in
 *                     its high half if i is even
 *     YK_4BIT_NESTED  the same, but the scale of block b is quantized in turn:
 *                     scale_levels[scale_codes[b]] * scales[b / 256] + *scale_offset */
#ifndef YK_BASE_QUANTIZED_H
#define YK_BASE_QUANTIZED_H

#include <stdint.h>

#include "base/anywhere.h"
#include "base/dtype.h"

typedef enum { YK_UNQUANTIZED, YK_INT8, YK_4BIT, YK_4BIT_NESTED } yk_quantization;

enum { YK_4BIT_BLOCK = 64, YK_4BIT_LEVELS = 16, YK_NESTED_BLOCK = 256, YK_NESTED_LEVELS = 256 };

typedef struct {
    yk_quantization quantization;
    yk_dtype dtype; /* of the values, if they are not quantized */
    int64_t rows, cols;
} yk_quantized_shape;

/* The arrays that its quantization does not use are NULL. */
typedef struct {
    yk_quantized_shape shape;
    void *values;
    float *scales, *levels;
    uint8_t *scale_codes;
    float *scale_levels, *scale_offset;
} yk_quantized_tensor;

/* The bytes of all its arrays. Each of those takes a multiple of 256. */
size_t yk_quantized_size(yk_quantized_shape shape);

/* Where the arrays lie in that many bytes at `memory`, which is not read. */
yk_quantized_tensor yk_quantized_view(yk_quantized_shape shape, void *memory);

/* Elements `first` to `first + count` of a tensor in host memory. */
void yk_dequantize(const yk_quantized_tensor *tensor, int64_t first, int64_t count, float *out);

/* The scale of one block of a 4-bit tensor. */
YK_ANYWHERE float yk_block_scale(const yk_quantized_tensor *tensor, int64_t block)
{
    if (tensor->shape.quantization == YK_4BIT)
        return tensor->scales[block];
    const float level = tensor->scale_levels[tensor->scale_codes[block]];
    return level * tensor->scales[block / YK_NESTED_BLOCK] + *tensor->scale_offset;
}

/* One element of a tensor that is quantized. */
YK_ANYWHERE float yk_quantized_element(const yk_quantized_tensor *tensor, int64_t index)
{
    if (tensor->shape.quantization == YK_INT8)
        return (float)((const int8_t *)tensor->values)[index] *
               tensor->scales[index / tensor->shape.cols];
    const uint8_t pair = ((const uint8_t *)tensor->values)[index / 2];
    return tensor->levels[index % 2 ? pair & 15 : pair >> 4] *
           yk_block_scale(tensor, index / YK_4BIT_BLOCK);
}

#endif
