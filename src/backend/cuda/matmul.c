/* Matmuls through cuBLASLt. It is column-major, so it is asked for out^T = b^T a^T: its A is our b
 * and its B is our a, and its bias, one number per row, is ours per column. */
#include <stdio.h>
#include <string.h>

#include "backend/cuda/blas.h"
#include "base/counter_random.h"

enum { KEY_WORDS = 12, PLAN_PROBES = 8 };
_Static_assert(sizeof(yk_cuda_matmul_key) == KEY_WORDS * sizeof(uint64_t), "no padding");

enum { OVERWRITES, ADDS_IN_PLACE, ADDS_RESIDUAL };

static const yk_cuda_matmul_batch single = {.count = 1};

/* One request to cuBLASLt. After an error in `status`, further steps do nothing. */
typedef struct {
    yk_cuda_device *gpu;
    const yk_cuda_blas *blas;
    cublasStatus_t status;
    cublasLtMatmulDesc_t operation;
    cublasLtMatrixLayout_t a, b, out;
} request;

#define STEP(request, function, ...)                                    \
    do {                                                                \
        if ((request)->status == CUBLAS_STATUS_SUCCESS)                 \
            (request)->status = (request)->blas->function(__VA_ARGS__); \
    } while (0)

/* The largest power of two, up to 256, that divides the address, and those of a batch's matrices,
 * which lie `step` elements apart. Rows that start off the 16 bytes of a vector load lower it
 * further. */
static uint16_t alignment(yk_matrix matrix, int64_t step)
{
    uintptr_t row_size = (uintptr_t)matrix.stride * yk_dtype_size(matrix.dtype);
    uintptr_t bits = (uintptr_t)matrix.data | (uintptr_t)step * yk_dtype_size(matrix.dtype) |
                     row_size % 16 | 256;
    return (uint16_t)(bits & -bits);
}

static yk_matrix bias_rows(const yk_matmul_args *args)
{
    return (yk_matrix){.data = (void *)args->bias, .dtype = args->out.dtype, .stride = 0};
}

static yk_cuda_matmul_key key_of(const yk_matmul_args *args, yk_matrix residual,
                                 yk_cuda_matmul_batch batch)
{
    uint16_t out_alignment = alignment(args->out, batch.out_step);
    if (residual.data && alignment(residual, 0) < out_alignment)
        out_alignment = alignment(residual, 0);
    return (yk_cuda_matmul_key){
        .m = args->m,
        .n = args->n,
        .k = args->k,
        .a_stride = args->a.stride,
        .b_stride = args->b.stride,
        .out_stride = args->out.stride,
        .batch = batch,
        .a_alignment = alignment(args->a, batch.a_step),
        .b_alignment = alignment(args->b, batch.b_step),
        .out_alignment = out_alignment,
        .bias_alignment = args->bias ? alignment(bias_rows(args), 0) : 0,
        .dtype = args->a.dtype,
        .out_dtype = args->out.dtype,
        .a_transposed = args->a_transposed,
        .b_transposed = args->b_transposed,
        .accumulate = !residual.data                    ? OVERWRITES
                      : residual.data == args->out.data ? ADDS_IN_PLACE
                                                        : ADDS_RESIDUAL,
    };
}

static void describe_matrix(request *r, cublasLtMatrixLayout_t *layout, yk_matrix matrix,
                            int64_t rows, int64_t cols, bool transposed)
{
    static const cudaDataType types[] = {
        [YK_F32] = CUDA_R_32F, [YK_BF16] = CUDA_R_16BF, [YK_F16] = CUDA_R_16F};
    int64_t lines = transposed ? cols : rows, length = transposed ? rows : cols;
    /* The library refuses a short stride even where there is no second line to reach. */
    int64_t stride = lines == 1 && matrix.stride < length ? length : matrix.stride;
    if (stride < length || stride > INT32_MAX || lines > INT32_MAX)
        r->status = CUBLAS_STATUS_NOT_SUPPORTED;
    STEP(r, MatrixLayoutCreate, layout, types[matrix.dtype], length, lines, stride);
}

static void describe_batch(request *r, cublasLtMatrixLayout_t layout, int32_t count, int64_t step)
{
    STEP(r, MatrixLayoutSetAttribute, layout, CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT, &count,
         sizeof count);
    STEP(r, MatrixLayoutSetAttribute, layout, CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET, &step,
         sizeof step);
}

static void set_option(request *r, cublasLtMatmulDescAttributes_t name, int32_t value)
{
    STEP(r, MatmulDescSetAttribute, r->operation, name, &value, sizeof value);
}

static void describe(request *r, const yk_matmul_args *args, yk_cuda_matmul_batch batch)
{
    describe_matrix(r, &r->a, args->a, args->m, args->k, args->a_transposed);
    describe_matrix(r, &r->b, args->b, args->k, args->n, args->b_transposed);
    describe_matrix(r, &r->out, args->out, args->m, args->n, false);
    if (batch.count > 1) {
        describe_batch(r, r->a, (int32_t)batch.count, batch.a_step);
        describe_batch(r, r->b, (int32_t)batch.count, batch.b_step);
        describe_batch(r, r->out, (int32_t)batch.count, batch.out_step);
    }
    /* TF32 has a compute type of its own, so this one is full fp32. */
    STEP(r, MatmulDescCreate, &r->operation, CUBLAS_COMPUTE_32F, CUDA_R_32F);
    set_option(r, CUBLASLT_MATMUL_DESC_TRANSA, args->b_transposed ? CUBLAS_OP_T : CUBLAS_OP_N);
    set_option(r, CUBLASLT_MATMUL_DESC_TRANSB, args->a_transposed ? CUBLAS_OP_T : CUBLAS_OP_N);
    if (args->bias) {
        set_option(r, CUBLASLT_MATMUL_DESC_EPILOGUE, CUBLASLT_EPILOGUE_BIAS);
        STEP(r, MatmulDescSetAttribute, r->operation, CUBLASLT_MATMUL_DESC_BIAS_POINTER,
             &args->bias, sizeof args->bias);
    }
}

static void finish(request *r)
{
    cublasLtMatrixLayout_t layouts[] = {r->a, r->b, r->out};
    for (int i = 0; i < 3; i++)
        if (layouts[i])
            r->blas->MatrixLayoutDestroy(layouts[i]);
    if (r->operation)
        r->blas->MatmulDescDestroy(r->operation);
}

/* The heuristic's first choice. Nothing is timed, so a matmul's algorithm never varies. Whatever
 * the heuristic's complaint, there is then no algorithm. */
static void choose_algorithm(request *r, yk_cuda_plan *plan)
{
    const yk_cuda_matmul_key *key = &plan->key;
    uint32_t out_alignment = key->out_alignment;
    if (key->bias_alignment && key->bias_alignment < out_alignment)
        out_alignment = key->bias_alignment;
    /* Every scheme adds in a fixed order, but the others round partial sums to the output's type.
     */
    const uint32_t split_k_schemes = key->out_dtype == YK_F32
                                         ? CUBLASLT_REDUCTION_SCHEME_MASK
                                         : CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE;
    const struct {
        cublasLtMatmulPreferenceAttributes_t name;
        uint32_t value;
    } limits[] = {
        {CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK, split_k_schemes},
        {CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, key->b_alignment},
        {CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES, key->a_alignment},
        {CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, out_alignment},
        {CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES, out_alignment},
    };
    uint64_t workspace_size = r->gpu->workspace_size;

    cublasLtMatmulPreference_t preference = NULL;
    STEP(r, MatmulPreferenceCreate, &preference);
    STEP(r, MatmulPreferenceSetAttribute, preference, CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES,
         &workspace_size, sizeof workspace_size);
    for (size_t i = 0; i < sizeof limits / sizeof *limits; i++)
        STEP(r, MatmulPreferenceSetAttribute, preference, limits[i].name, &limits[i].value,
             sizeof limits[i].value);

    cublasLtMatmulHeuristicResult_t best = {0};
    int found = 0;
    STEP(r, MatmulAlgoGetHeuristic, r->blas->handle, r->operation, r->b, r->a, r->out, r->out,
         preference, 1, &best, &found);
    plan->supported =
        r->status == CUBLAS_STATUS_SUCCESS && found > 0 && best.state == CUBLAS_STATUS_SUCCESS;
    plan->algorithm = best.algo;
    if (preference)
        r->blas->MatmulPreferenceDestroy(preference);
}

/* A plan takes the first free slot from its hash on. Only when none is near does it replace one. */
static yk_cuda_plan *slot_for(yk_cuda_device *gpu, const yk_cuda_matmul_key *key)
{
    yk_cuda_blas *blas = gpu->blas;
    uint64_t words[KEY_WORDS], hash = 0;
    memcpy(words, key, sizeof words);
    for (int i = 0; i < KEY_WORDS; i++)
        hash = yk_random_fold(hash, words[i]);
    for (uint64_t probe = 0; probe < PLAN_PROBES; probe++) {
        yk_cuda_plan *plan = &blas->plans[(hash + probe) % YK_CUDA_PLAN_SLOTS];
        if (plan->key.m == 0 || !memcmp(&plan->key, key, sizeof *key))
            return plan;
    }
    /* Each replacement takes another of them, or two matmuls could evict each other for ever. */
    return &blas->plans[(hash + gpu->plans_replaced++ % PLAN_PROBES) % YK_CUDA_PLAN_SLOTS];
}

/* NULL if the library has no algorithm. */
static const yk_cuda_plan *plan_for(request *r, const yk_cuda_matmul_key *key)
{
    if (r->status != CUBLAS_STATUS_SUCCESS)
        return NULL;
    yk_cuda_plan *plan = slot_for(r->gpu, key);
    if (memcmp(&plan->key, key, sizeof *key) != 0) {
        plan->key = *key;
        choose_algorithm(r, plan);
    }
    return plan->supported ? plan : NULL;
}

/* False if the library cannot do this matmul. `residual` may be absent, or be the output. */
static bool try_library(yk_cuda_device *gpu, const yk_matmul_args *args, yk_matrix residual,
                        yk_cuda_matmul_batch batch)
{
    const yk_cuda_matmul_key key = key_of(args, residual, batch);
    request r = {.gpu = gpu, .blas = gpu->blas};
    describe(&r, args, batch);
    const yk_cuda_plan *plan = plan_for(&r, &key);
    if (!plan)
        r.status = CUBLAS_STATUS_NOT_SUPPORTED;

    const float alpha = 1, beta = residual.data ? 1 : 0;
    STEP(&r, Matmul, r.blas->handle, r.operation, &alpha, args->b.data, r.b, args->a.data, r.a,
         &beta, residual.data ? residual.data : args->out.data, r.out, args->out.data, r.out,
         &plan->algorithm, gpu->workspace, gpu->workspace_size, gpu->stream);
    finish(&r);

    if (r.status != CUBLAS_STATUS_SUCCESS && r.status != CUBLAS_STATUS_NOT_SUPPORTED)
        yk_cuda_fail(&gpu->base, "a %lld x %lld x %lld matmul failed on GPU %d: %s (cuBLASLt)",
                     (long long)args->m, (long long)args->n, (long long)args->k, gpu->base.index,
                     r.blas->GetStatusString(r.status));
    return r.status != CUBLAS_STATUS_NOT_SUPPORTED;
}

static void multiply_plainly(yk_cuda_device *gpu, const yk_matmul_args *args, yk_matrix residual)
{
    if (gpu->base.warn && !gpu->warned_of_plain_matmul) {
        char text[YK_REASON_SIZE];
        snprintf(
            text, sizeof text,
            "cuBLASLt has no algorithm for a %lld x %lld x %lld matmul on GPU %d, so a far slower "
            "kernel does it and any others like it; sizes that are multiples of 8 avoid that",
            (long long)args->m, (long long)args->n, (long long)args->k, gpu->base.index);
        gpu->base.warn(text);
        gpu->warned_of_plain_matmul = true;
    }
    yk_cuda_plain_matmul(&gpu->base, &(yk_matmul_add_args){*args, residual});
}

static void multiply(yk_device *device, const yk_matmul_args *args, yk_matrix residual)
{
    yk_cuda_device *gpu = yk_cuda(device);
    if (!args->m || !args->n || !yk_cuda_enter(device))
        return;
    if (gpu->matmul_choice == YK_PLAINEST) {
        yk_cuda_plain_matmul(device, &(yk_matmul_add_args){*args, residual});
        return;
    }
    bool is_fused = args->bias || (residual.data && residual.data != args->out.data);
    if ((!is_fused || gpu->matmul_choice == YK_FASTEST) && try_library(gpu, args, residual, single))
        return;
    bool rounds_twice = args->bias && residual.data && args->out.dtype != YK_F32;
    if (rounds_twice || !is_fused) {
        multiply_plainly(gpu, args, residual);
        return;
    }
    /* More algorithms can add to their output than can take a bias or a residual. */
    yk_cuda_dropout_add(device,
                        &(yk_dropout_add_args){.out = args->out,
                                               .x = args->bias ? bias_rows(args) : residual,
                                               .residual = args->bias ? residual : (yk_matrix){0},
                                               .rows = args->m,
                                               .cols = args->n,
                                               .factor = 1});
    yk_matmul_args rest = *args;
    rest.bias = NULL;
    if (!try_library(gpu, &rest, rest.out, single))
        multiply_plainly(gpu, &rest, rest.out);
}

void yk_cuda_matmul(yk_device *device, const yk_matmul_args *args)
{
    multiply(device, args, args->accumulate ? args->out : (yk_matrix){0});
}

void yk_cuda_batched_matmul(yk_device *device, const yk_matmul_args *first,
                            yk_cuda_matmul_batch batch)
{
    yk_cuda_device *gpu = yk_cuda(device);
    if (!first->m || !first->n || !batch.count || !yk_cuda_enter(device))
        return;
    if (gpu->matmul_choice != YK_PLAINEST &&
        try_library(gpu, first, first->accumulate ? first->out : (yk_matrix){0}, batch))
        return;
    for (int64_t i = 0; i < batch.count; i++) {
        yk_matmul_args one = *first;
        one.out = yk_matrix_from(first->out, 0, i * batch.out_step);
        one.a = yk_matrix_from(first->a, 0, i * batch.a_step);
        one.b = yk_matrix_from(first->b, 0, i * batch.b_step);
        yk_cuda_matmul(device, &one);
    }
}

void yk_cuda_matmul_add(yk_device *device, const yk_matmul_add_args *args)
{
    multiply(device, &args->matmul, args->residual);
}
