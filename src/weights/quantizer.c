#include "weights/quantizer.h"

#include <math.h>
#include <string.h>

#include "base/memory.h"
#include "base/system.h"

enum { PIECE = 1 << 22, LEAST_FOR_THREADS = 1 << 15 };

/* NormalFloat4 (Dettmers et al., 2023): quantiles of the normal distribution, with an exact 0. */
static const float nf4_levels[YK_4BIT_LEVELS] = {
    -1.0f,         -0.69619280f, -0.52507305f, -0.39491749f, -0.28444138f, -0.18477343f,
    -0.091050036f, 0.0f,         0.079580300f, 0.16093020f,  0.24611230f,  0.33791524f,
    0.44070983f,   0.56261700f,  0.72295684f,  1.0f};

/* FP4 has a sign bit above these, and is scaled so that its largest value is 1. */
static const float fp4_magnitudes[YK_4BIT_LEVELS / 2] = {0, 0.0625f, 8, 12, 4, 6, 2, 3};

/* The 4-bit codes by ascending level, and the midpoints between those levels. */
typedef struct {
    uint8_t codes[YK_4BIT_LEVELS];
    float bounds[YK_4BIT_LEVELS - 1];
} codebook;

typedef union {
    float value;
    int32_t bits;
} word;

static int threads_for(int64_t elements)
{
    return elements < LEAST_FOR_THREADS ? 1 : yk_thread_count();
}

static codebook fill_levels(float *levels, bool is_fp4)
{
    for (int i = 0; i < YK_4BIT_LEVELS; i++) {
        const float magnitude = fp4_magnitudes[i % 8] / 12;
        levels[i] = !is_fp4 ? nf4_levels[i] : i < 8 ? magnitude : 0 - magnitude;
    }
    codebook book = {0};
    for (int i = 0; i < YK_4BIT_LEVELS; i++) {
        int place = 0;
        for (int j = 0; j < YK_4BIT_LEVELS; j++)
            place += levels[j] < levels[i] || (levels[j] == levels[i] && j < i);
        book.codes[place] = (uint8_t)i;
    }
    for (int i = 0; i + 1 < YK_4BIT_LEVELS; i++)
        book.bounds[i] = (levels[book.codes[i]] + levels[book.codes[i + 1]]) / 2;
    return book;
}

/* NaN if any is not finite. A comparison would hide a NaN, but its product with 0 keeps it. */
static float largest_magnitude(const float *values, int64_t count)
{
    enum { LANES = 4 };
    float largest[LANES] = {0}, zeros[LANES] = {0};
    int64_t i = 0;
    for (; i + LANES <= count; i += LANES) {
        for (int lane = 0; lane < LANES; lane++) {
            largest[lane] = YK_MAX(largest[lane], fabsf(values[i + lane]));
            zeros[lane] += values[i + lane] * 0;
        }
    }
    float result = 0, zero = 0;
    for (int lane = 0; lane < LANES; lane++) {
        const float last = i + lane < count ? fabsf(values[i + lane]) : 0;
        result = YK_MAX(result, YK_MAX(largest[lane], last));
        zero += zeros[lane] + last * 0;
    }
    return result + zero;
}

static float reciprocal(float absmax)
{
    return 1 / YK_MAX(absmax, 1e-38f);
}

/* Writes the codes of up to 64 values, and returns their scale. */
static float quantize_block(const codebook *book, const float *values, int count, uint8_t *pairs)
{
    const float absmax = largest_magnitude(values, count), factor = reciprocal(absmax);
    float scaled[YK_4BIT_BLOCK] = {0};
    int32_t places[YK_4BIT_BLOCK];
    memcpy(scaled, values, (size_t)count * sizeof *values);
#pragma omp simd
    for (int i = 0; i < YK_4BIT_BLOCK; i++) {
        int32_t place = 0;
#pragma GCC unroll 15
        for (int bound = 0; bound < YK_4BIT_LEVELS - 1; bound++)
            place += scaled[i] * factor > book->bounds[bound];
        places[i] = place;
    }
    for (int i = 0; i < count; i += 2)
        pairs[i / 2] = (uint8_t)(book->codes[places[i]] << 4 | book->codes[places[i + 1]]);
    return absmax;
}

/* Rounds to fp16's precision, but keeps fp32's range. */
static inline float round_as_fp16(float value)
{
    const int32_t bits = (word){.value = value}.bits;
    const int32_t exponent = YK_MIN(YK_MAX(bits >> 23 & 0xFF, 127 - 14), 255 - 14);
    /* A sum with this has no bits below fp16's last. */
    const float large = (word){.bits = (exponent + 13) << 23 | 1 << 22}.value;
    return (value + large) - large;
}

/* Returns the row's scale. bitsandbytes takes the values through fp16 first. */
static float quantize_row(const float *values, int64_t count, int8_t *codes)
{
    const float absmax = round_as_fp16(largest_magnitude(values, count));
    if (!(absmax > 0 && isfinite(absmax))) {
        memset(codes, 0, (size_t)count);
        return absmax;
    }
    const float factor = 1 / absmax * 127, to_integer = 0x1.8p23f;
#pragma omp simd
    for (int64_t i = 0; i < count; i++)
        codes[i] = (int8_t)(int32_t)((round_as_fp16(values[i]) * factor + to_integer) - to_integer);
    return yk_int8_scale(absmax);
}

/* `first` starts a row and a block. `scales` has one for each of the tensor's rows or blocks. */
static void quantize_piece(const yk_quantized_tensor *tensor, const codebook *book, int64_t first,
                           int64_t count, const float *values, float *scales)
{
    const yk_quantized_shape shape = tensor->shape;
    if (shape.quantization == YK_UNQUANTIZED) {
        yk_convert((char *)tensor->values + (size_t)first * yk_dtype_size(shape.dtype), shape.dtype,
                   values, YK_F32, (size_t)count);
        return;
    }
    const int64_t run = shape.quantization == YK_INT8 ? shape.cols : YK_4BIT_BLOCK;
#pragma omp parallel for num_threads(threads_for(count)) schedule(guided, 16)
    for (int64_t at = 0; at < count; at += run)
        scales[(first + at) / run] =
            shape.quantization == YK_INT8
                ? quantize_row(values + at, run, (int8_t *)tensor->values + first + at)
                : quantize_block(book, values + at, (int)YK_MIN(run, count - at),
                                 (uint8_t *)tensor->values + (first + at) / 2);
}

/* Point `i` of those that cut 0.1 to 1 into `steps`, rounded as torch.linspace() rounds it. */
static float cut_point(int i, int steps)
{
    const float step = (1 - 0.1f) / (float)steps;
    return i < (steps + 1) / 2 ? fmaf(step, (float)i, 0.1f) : fmaf(-step, (float)(steps - i), 1);
}

/* Dynamic quantization (Dettmers, 2016): 0, 1, and for either sign seven decades, each with twice
 * as many levels as the one below it. They ascend. */
static void fill_scale_levels(float levels[YK_NESTED_LEVELS])
{
    const int zero = YK_NESTED_LEVELS / 2 - 1;
    levels[zero] = 0;
    levels[YK_NESTED_LEVELS - 1] = 1;
    for (int decade = 0; decade < 7; decade++) {
        const int steps = 1 << decade;
        for (int i = 0; i < steps; i++) {
            const float middle = (cut_point(i, steps) + cut_point(i + 1, steps)) / 2;
            levels[zero + steps + i] = (float)pow(10, decade - 6) * middle;
            levels[zero - steps - i] = -levels[zero + steps + i];
        }
    }
}

/* For a value from -1 to 1. bitsandbytes' CPU code first rounds it to one of 65,536 points. */
static uint8_t nearest_scale_code(const float *levels, float value)
{
    const float point = floorf((value + 1) * 0.5f * 65535 + 0.5f) * 2 / 65535 - 1;
    int code = 0;
    for (int step = YK_NESTED_LEVELS / 2; step > 0; step /= 2)
        if (point > (levels[code + step - 1] + levels[code + step]) / 2)
            code += step;
    return (uint8_t)code;
}

/* Quantizes the blocks' scales in turn, after taking their mean from them. */
static void nest_scales(const yk_quantized_tensor *tensor, float *scales, int64_t blocks)
{
    double sum = 0;
    for (int64_t i = 0; i < blocks; i++)
        sum += scales[i];
    const float mean = (float)(sum / (double)blocks);
    *tensor->scale_offset = mean;
    fill_scale_levels(tensor->scale_levels);
#pragma omp parallel for num_threads(threads_for(blocks))
    for (int64_t first = 0; first < blocks; first += YK_NESTED_BLOCK) {
        const int64_t end = YK_MIN(first + YK_NESTED_BLOCK, blocks);
        for (int64_t i = first; i < end; i++)
            scales[i] -= mean;
        const float absmax = largest_magnitude(scales + first, end - first);
        tensor->scales[first / YK_NESTED_BLOCK] = absmax;
        for (int64_t i = first; i < end; i++)
            tensor->scale_codes[i] =
                nearest_scale_code(tensor->scale_levels, scales[i] * reciprocal(absmax));
    }
}

int yk_quantize(const yk_quantized_tensor *tensor, bool is_fp4, const char *name,
                yk_element_source source, void *user)
{
    const yk_quantized_shape shape = tensor->shape;
    const bool is_nested = shape.quantization == YK_4BIT_NESTED;
    const int64_t count = shape.rows * shape.cols, blocks = yk_ceil_div(count, YK_4BIT_BLOCK);
    const int64_t piece =
        YK_MIN(yk_round_up(PIECE / shape.cols + 1, YK_4BIT_BLOCK) * shape.cols, count);
    YK_AUTO_FREE float *buffer =
        yk_alloc((size_t)(piece + (is_nested ? blocks : 0)), sizeof(float));
    if (!buffer)
        return YOKE_ENOMEM;
    float *scales = is_nested ? buffer + piece : tensor->scales;
    const codebook book = tensor->levels ? fill_levels(tensor->levels, is_fp4) : (codebook){0};
    for (int64_t first = 0; first < count; first += piece) {
        const int64_t length = YK_MIN(piece, count - first);
        const float *values;
        YK_TRY(source(user, first, length, buffer, &values));
        quantize_piece(tensor, &book, first, length, values, scales);
    }
    if (scales && !isfinite(largest_magnitude(scales, tensor->levels ? blocks : shape.rows)))
        return yk_fail(YOKE_ENUMERIC,
                       "%s is not finite, so it cannot be quantized; start from sound weights",
                       name);
    if (is_nested)
        nest_scales(tensor, scales, blocks);
    return YOKE_OK;
}

void yk_dequantize_all(const yk_quantized_tensor *tensor, bool transposes, float *out)
{
    const int64_t rows = tensor->shape.rows, cols = tensor->shape.cols;
#pragma omp parallel for num_threads(threads_for(rows *cols))
    for (int64_t row = 0; row < rows; row++) {
        if (!transposes)
            yk_dequantize(tensor, row * cols, cols, out + row * cols);
        for (int64_t col = 0; transposes && col < cols; col++)
            yk_dequantize(tensor, row * cols + col, 1, out + col * rows + row);
    }
}
