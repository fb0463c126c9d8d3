#include "base/quantized.h"

#include "base/memory.h"

enum { ARRAY_ALIGNMENT = 256 };

typedef struct {
    char *memory; /* NULL if the bytes are only counted */
    size_t used;
} bump_allocator;

static void *take(bump_allocator *from, int64_t count, size_t width)
{
    void *array = from->memory ? from->memory + from->used : NULL;
    from->used += (size_t)yk_round_up(count * (int64_t)width, ARRAY_ALIGNMENT);
    return array;
}

static yk_quantized_tensor lay_out(yk_quantized_shape shape, bump_allocator *from)
{
    const int64_t count = shape.rows * shape.cols, blocks = yk_ceil_div(count, YK_4BIT_BLOCK);
    yk_quantized_tensor tensor = {.shape = shape};
    if (shape.quantization == YK_UNQUANTIZED) {
        tensor.values = take(from, count, yk_dtype_size(shape.dtype));
        return tensor;
    }
    if (shape.quantization == YK_INT8) {
        tensor.values = take(from, count, 1);
        tensor.scales = take(from, shape.rows, sizeof(float));
        return tensor;
    }
    tensor.values = take(from, yk_ceil_div(count, 2), 1);
    tensor.levels = take(from, YK_4BIT_LEVELS, sizeof(float));
    if (shape.quantization == YK_4BIT) {
        tensor.scales = take(from, blocks, sizeof(float));
        return tensor;
    }
    tensor.scales = take(from, yk_ceil_div(blocks, YK_NESTED_BLOCK), sizeof(float));
    tensor.scale_codes = take(from, blocks, 1);
    tensor.scale_levels = take(from, YK_NESTED_LEVELS, sizeof(float));
    tensor.scale_offset = take(from, 1, sizeof(float));
    return tensor;
}

size_t yk_quantized_size(yk_quantized_shape shape)
{
    bump_allocator counter = {0};
    lay_out(shape, &counter);
    return counter.used;
}

yk_quantized_tensor yk_quantized_view(yk_quantized_shape shape, void *memory)
{
    return lay_out(shape, &(bump_allocator){.memory = memory});
}

void yk_dequantize(const yk_quantized_tensor *tensor, int64_t first, int64_t count, float *out)
{
    const yk_dtype dtype = tensor->shape.dtype;
    if (tensor->shape.quantization == YK_UNQUANTIZED) {
        yk_convert(out, YK_F32, (char *)tensor->values + (size_t)first * yk_dtype_size(dtype),
                   dtype, (size_t)count);
        return;
    }
    for (int64_t i = 0; i < count; i++)
        out[i] = yk_quantized_element(tensor, first + i);
}
