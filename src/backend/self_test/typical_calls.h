/* What the files of typical calls share. No kernel runs on these arguments. */
#ifndef YK_BACKEND_SELF_TEST_TYPICAL_CALLS_H
#define YK_BACKEND_SELF_TEST_TYPICAL_CALLS_H

#include "backend/self_test/survey.h"
#include "base/memory.h"

enum { TOKENS = 1024, WIDTH = 768, ADDRESSES = 64, ADDRESS_STEP = 16 };

typedef struct {
    yk_dtype dtype;
    yk_call_visitor visit;
    void *user;
    int next_address;
    _Alignas(ADDRESS_STEP) char addresses[ADDRESSES][ADDRESS_STEP];
} caller;

/* An aligned address that differs from the last few dozen. */
static inline void *address(caller *c)
{
    return c->addresses[c->next_address++ % ADDRESSES];
}

static inline void *address_if(caller *c, bool is_present)
{
    return is_present ? address(c) : NULL;
}

static inline yk_matrix matrix_if(caller *c, bool is_present, yk_dtype dtype)
{
    return (yk_matrix){.data = address_if(c, is_present), .dtype = dtype, .stride = WIDTH};
}

static inline yk_matrix in_dtype(caller *c)
{
    return matrix_if(c, true, c->dtype);
}

static inline yk_matrix fp32(caller *c)
{
    return matrix_if(c, true, YK_F32);
}

#define VISIT(kernel, args) c->visit(c->user, YK_KERNEL_##kernel, args, YK_FASTEST)

static inline yk_quantized_tensor weight_in(caller *c, yk_quantization quantization)
{
    const bool is_nested = quantization == YK_4BIT_NESTED;
    return (yk_quantized_tensor){
        .shape = {.quantization = quantization, .dtype = c->dtype, .rows = WIDTH, .cols = WIDTH},
        .values = address(c),
        .scales = address_if(c, quantization != YK_UNQUANTIZED),
        .levels = address_if(c, quantization == YK_4BIT || is_nested),
        .scale_codes = address_if(c, is_nested),
        .scale_levels = address_if(c, is_nested),
        .scale_offset = address_if(c, is_nested)};
}

void yk_visit_mixers(caller *c);
void yk_visit_experts(caller *c);

#endif
