#include "base/dtype.h"

#include <math.h>
#include <stdint.h>
#include <string.h>

typedef union {
    float value;
    uint32_t bits;
} word;

const char *yk_dtype_name(yk_dtype dtype)
{
    return dtype == YK_F32 ? "fp32" : dtype == YK_BF16 ? "bf16" : "fp16";
}

static uint16_t to_bf16(word x)
{
    if (isnan(x.value))
        return 0x7FC0;
    return (uint16_t)((x.bits + 0x7FFF + (x.bits >> 16 & 1)) >> 16);
}

static uint16_t to_f16(word x)
{
    uint32_t sign = x.bits >> 16 & 0x8000;
    word size = {fabsf(x.value)};
    if (isnan(x.value))
        return 0x7E00;
    if (size.value >= 65520.0f)
        return (uint16_t)(sign | 0x7C00);
    if (size.value < 0x1p-14f)
        return (uint16_t)(sign | (uint32_t)lrintf(size.value * 0x1p24f));
    uint32_t rounded = size.bits + 0xFFF + (size.bits >> 13 & 1);
    return (uint16_t)(sign | ((rounded >> 13) - ((127 - 15) << 10)));
}

static word from_f16(uint32_t half)
{
    uint32_t size = half & 0x7FFF;
    word x = {(float)size * 0x1p-24f};
    if (size >= 0x7C00)
        x.bits = size << 13 | 0x7F800000;
    else if (size >= 0x400)
        x.bits = (size + ((127 - 15) << 10)) << 13;
    x.bits |= (half & 0x8000) << 16;
    return x;
}

static word load(const char *from, yk_dtype dtype)
{
    word x;
    uint16_t half;
    if (dtype == YK_F32) {
        memcpy(&x, from, sizeof x);
        return x;
    }
    memcpy(&half, from, sizeof half);
    return dtype == YK_F16 ? from_f16(half) : (word){.bits = (uint32_t)half << 16};
}

static void store(char *to, yk_dtype dtype, word x)
{
    if (dtype == YK_F32) {
        memcpy(to, &x, sizeof x);
        return;
    }
    uint16_t half = dtype == YK_F16 ? to_f16(x) : to_bf16(x);
    memcpy(to, &half, sizeof half);
}

/* Most models' files hold bf16. Runs of a fixed length get vectorized. Returns how many it did. */
static size_t widen_bf16(char *to, const char *from, size_t count)
{
    enum { RUN = 8 };
    size_t done = 0;
    for (; done + RUN <= count; done += RUN) {
        uint16_t halves[RUN];
        uint32_t words[RUN];
        memcpy(halves, from + done * sizeof *halves, sizeof halves);
        for (int i = 0; i < RUN; i++)
            words[i] = (uint32_t)halves[i] << 16;
        memcpy(to + done * sizeof *words, words, sizeof words);
    }
    return done;
}

void yk_convert(void *to, yk_dtype to_dtype, const void *from, yk_dtype from_dtype, size_t count)
{
    size_t to_size = yk_dtype_size(to_dtype), from_size = yk_dtype_size(from_dtype);
    if (to_dtype == from_dtype) {
        memcpy(to, from, count * to_size);
        return;
    }
    const size_t done =
        to_dtype == YK_F32 && from_dtype == YK_BF16 ? widen_bf16(to, from, count) : 0;
    for (size_t i = done; i < count; i++)
        store((char *)to + i * to_size, to_dtype,
              load((const char *)from + i * from_size, from_dtype));
}
