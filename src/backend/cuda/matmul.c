/* Products through cuBLASLt. It is column-major, so it is asked for out^T = b^T a^T: its A is our b
 * and its B is our a, and its bias, one number per row, is ours per column. */
#include <string.h>

#include "backend/cuda/blas.h"
#include "base/counter_random.h"

enum { KEY_WORDS = 8 };
_Static_assert(sizeof(yk_cuda_product) == KEY_WORDS * sizeof(uint64_t), "no padding");

/* One product being put to the library. After an error in `status`, further steps do nothing. */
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

/* The largest power of two, up to 256, that divides the address. Rows that start off the 16 bytes
 * of a vector load lower it further. */
static uint16_t alignment(yk_matrix matrix)
{
    uintptr_t row_size = (uintptr_t)matrix.stride * yk_dtype_size(matrix.dtype);
    uintptr_t bits = (uintptr_t)matrix.data | row_size % 16 | 256;
    return (uint16_t)(bits & -bits);
}

static yk_matrix bias_rows(const yk_matmul_args *args)
{
    return (yk_matrix){(void *)args->bias, args->out.dtype, 0};
}

static yk_cuda_product product_of(const yk_matmul_args *args)
{
    return (yk_cuda_product){
        .m = args->m,
        .n = args->n,
        .k = args->k,
        .a_stride = args->a.stride,
        .b_stride = args->b.stride,
        .out_stride = args->out.stride,
        .a_alignment = alignment(args->a),
        .b_alignment = alignment(args->b),
        .out_alignment = alignment(args->out),
        .bias_alignment = args->bias ? alignment(bias_rows(args)) : 0,
        .dtype = args->a.dtype,
        .out_dtype = args->out.dtype,
        .a_transposed = args->a_transposed,
        .b_transposed = args->b_transposed,
        .accumulate = args->accumulate,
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

static void set_option(request *r, cublasLtMatmulDescAttributes_t name, int32_t value)
{
    STEP(r, MatmulDescSetAttribute, r->operation, name, &value, sizeof value);
}

static void describe(request *r, const yk_matmul_args *args)
{
    describe_matrix(r, &r->a, args->a, args->m, args->k, args->a_transposed);
    describe_matrix(r, &r->b, args->b, args->k, args->n, args->b_transposed);
    describe_matrix(r, &r->out, args->out, args->m, args->n, false);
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

/* The heuristic's first choice. Nothing is timed, so a product's algorithm never varies. */
static void choose_algorithm(request *r, yk_cuda_plan *plan)
{
    const yk_cuda_product *product = &plan->product;
    uint32_t out_alignment = product->out_alignment;
    if (product->bias_alignment && product->bias_alignment < out_alignment)
        out_alignment = product->bias_alignment;
    const struct {
        cublasLtMatmulPreferenceAttributes_t name;
        uint32_t value;
    } limits[] = {
        /* The other schemes for a split k round the partial sums to the output's type. */
        {CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK, CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE},
        {CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, product->b_alignment},
        {CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES, product->a_alignment},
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
    plan->supported = found > 0 && best.state == CUBLAS_STATUS_SUCCESS;
    plan->algorithm = best.algo;
    if (preference)
        r->blas->MatmulPreferenceDestroy(preference);
}

static const yk_cuda_plan *plan_for(request *r, const yk_matmul_args *args)
{
    yk_cuda_product product = product_of(args);
    uint64_t words[KEY_WORDS], hash = 0;
    memcpy(words, &product, sizeof words);
    for (int i = 0; i < KEY_WORDS; i++)
        hash = yk_random_fold(hash, words[i]);

    yk_cuda_plan *plan = &r->gpu->blas->plans[hash % YK_CUDA_PLAN_SLOTS];
    if (memcmp(&plan->product, &product, sizeof product) != 0) {
        plan->product = product;
        choose_algorithm(r, plan);
    }
    return plan;
}

/* False if the library has no algorithm for this product. */
static bool try_library(yk_cuda_device *gpu, const yk_matmul_args *args)
{
    request r = {.gpu = gpu, .blas = gpu->blas};
    describe(&r, args);
    const yk_cuda_plan *plan = plan_for(&r, args);
    if (r.status == CUBLAS_STATUS_SUCCESS && !plan->supported)
        r.status = CUBLAS_STATUS_NOT_SUPPORTED;

    const float alpha = 1, beta = args->accumulate ? 1 : 0;
    STEP(&r, Matmul, r.blas->handle, r.operation, &alpha, args->b.data, r.b, args->a.data, r.a,
         &beta, args->out.data, r.out, args->out.data, r.out, &plan->algorithm, gpu->workspace,
         gpu->workspace_size, gpu->stream);
    finish(&r);

    if (r.status != CUBLAS_STATUS_SUCCESS && r.status != CUBLAS_STATUS_NOT_SUPPORTED)
        yk_cuda_fail(&gpu->base, "a %lld x %lld x %lld product failed on GPU %d: %s (cuBLASLt)",
                     (long long)args->m, (long long)args->n, (long long)args->k, gpu->base.index,
                     r.blas->GetStatusString(r.status));
    return r.status != CUBLAS_STATUS_NOT_SUPPORTED;
}

void yk_cuda_matmul(yk_device *device, const yk_matmul_args *args)
{
    if (!args->m || !args->n || !yk_cuda_enter(device) || try_library(yk_cuda(device), args))
        return;
    if (!args->bias || args->accumulate) {
        yk_cuda_plain_matmul(device, args);
        return;
    }
    /* Fewer algorithms have the bias epilogue. Starting `out` from the bias rounds the same. */
    yk_cuda_copy(device, &(yk_copy_args){args->out, bias_rows(args), args->m, args->n, NULL});
    yk_matmul_args rest = *args;
    rest.bias = NULL;
    rest.accumulate = true;
    if (!try_library(yk_cuda(device), &rest))
        yk_cuda_plain_matmul(device, &rest);
}
