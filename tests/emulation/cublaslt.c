/* Column-major products with cuBLASLt's rules. It finds no algorithm for some of the layouts that
 * the real library may refuse, so that the module's fallbacks run too. */
#include <cublasLt.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>

#include "base/dtype.h"
#include "emulation.h"

enum { A, B, C, D, OPERANDS };

struct emu_handle {
    char unused;
};

struct emu_layout {
    yk_dtype dtype;
    int64_t rows, cols, stride;
};

struct emu_operation {
    int32_t options[CUBLASLT_MATMUL_DESC_BIAS_POINTER];
    const void *bias;
};

struct emu_preference {
    uint32_t limits[CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES];
    uint64_t workspace_size;
};

#define CREATE(out, ...) \
    (*(out) = malloc(sizeof **(out)), **(out) = (__VA_ARGS__), CUBLAS_STATUS_SUCCESS)

static cublasStatus_t destroy(void *object)
{
    free(object);
    return CUBLAS_STATUS_SUCCESS;
}

static cublasStatus_t set(void *field, size_t field_size, const void *value, size_t size)
{
    if (size != field_size)
        return CUBLAS_STATUS_INVALID_VALUE;
    memcpy(field, value, size);
    return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtCreate(cublasLtHandle_t *handle)
{
    return CREATE(handle, (struct emu_handle){0});
}

cublasStatus_t cublasLtDestroy(cublasLtHandle_t handle)
{
    return destroy(handle);
}

size_t cublasLtGetVersion(void)
{
    return 0;
}

const char *cublasLtGetStatusString(cublasStatus_t status)
{
    return status == CUBLAS_STATUS_INVALID_VALUE ? "an argument is wrong" : "not supported";
}

cublasStatus_t cublasLtMatrixLayoutCreate(cublasLtMatrixLayout_t *layout, cudaDataType type,
                                          uint64_t rows, uint64_t cols, int64_t stride)
{
    yk_dtype dtype = type == CUDA_R_32F ? YK_F32 : type == CUDA_R_16BF ? YK_BF16 : YK_F16;
    if (stride < (int64_t)rows)
        return CUBLAS_STATUS_INVALID_VALUE;
    return CREATE(layout, (struct emu_layout){dtype, (int64_t)rows, (int64_t)cols, stride});
}

cublasStatus_t cublasLtMatrixLayoutDestroy(cublasLtMatrixLayout_t layout)
{
    return destroy(layout);
}

cublasStatus_t cublasLtMatmulDescCreate(cublasLtMatmulDesc_t *operation,
                                        cublasComputeType_t compute, cudaDataType scale)
{
    if (compute != CUBLAS_COMPUTE_32F || scale != CUDA_R_32F)
        return CUBLAS_STATUS_INVALID_VALUE;
    return CREATE(operation, (struct emu_operation){0});
}

cublasStatus_t cublasLtMatmulDescDestroy(cublasLtMatmulDesc_t operation)
{
    return destroy(operation);
}

cublasStatus_t cublasLtMatmulDescSetAttribute(cublasLtMatmulDesc_t operation,
                                              cublasLtMatmulDescAttributes_t name,
                                              const void *value, size_t size)
{
    if (name == CUBLASLT_MATMUL_DESC_BIAS_POINTER)
        return set(&operation->bias, sizeof operation->bias, value, size);
    return set(&operation->options[name], sizeof(int32_t), value, size);
}

cublasStatus_t cublasLtMatmulPreferenceCreate(cublasLtMatmulPreference_t *preference)
{
    return CREATE(preference, (struct emu_preference){{256, 256, 256, 256}, 0});
}

cublasStatus_t cublasLtMatmulPreferenceDestroy(cublasLtMatmulPreference_t preference)
{
    return destroy(preference);
}

cublasStatus_t cublasLtMatmulPreferenceSetAttribute(cublasLtMatmulPreference_t preference,
                                                    cublasLtMatmulPreferenceAttributes_t name,
                                                    const void *value, size_t size)
{
    if (name == CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES)
        return set(&preference->workspace_size, sizeof(uint64_t), value, size);
    return set(&preference->limits[name], sizeof(uint32_t), value, size);
}

static bool has_bias(const struct emu_operation *operation)
{
    return operation->options[CUBLASLT_MATMUL_DESC_EPILOGUE] == CUBLASLT_EPILOGUE_BIAS;
}

cublasStatus_t cublasLtMatmulAlgoGetHeuristic(cublasLtHandle_t handle,
                                              cublasLtMatmulDesc_t operation,
                                              cublasLtMatrixLayout_t a, cublasLtMatrixLayout_t b,
                                              cublasLtMatrixLayout_t c, cublasLtMatrixLayout_t d,
                                              cublasLtMatmulPreference_t preference, int wanted,
                                              cublasLtMatmulHeuristicResult_t *results, int *found)
{
    if (!handle || wanted < 1 || a->dtype != b->dtype || c->dtype != d->dtype ||
        (d->dtype != a->dtype && d->dtype != YK_F32) ||
        (a->dtype == YK_BF16 && emu_architecture() < 80))
        return CUBLAS_STATUS_INVALID_VALUE;
    *found = preference->limits[A] >= 4 && !(has_bias(operation) && d->dtype != a->dtype);
    *results = (cublasLtMatmulHeuristicResult_t){.state = CUBLAS_STATUS_SUCCESS};
    memcpy(results->algo.alignments, preference->limits, sizeof results->algo.alignments);
    return *found ? CUBLAS_STATUS_SUCCESS : CUBLAS_STATUS_NOT_SUPPORTED;
}

typedef struct {
    struct emu_layout layout; /* after any transposition */
    char *data;
    bool transposed;
} operand;

typedef struct {
    operand operands[OPERANDS], bias;
    float alpha, beta;
    void *workspace;
} product;

static void *element(const operand *x, int64_t row, int64_t col)
{
    int64_t index = x->transposed ? col + row * x->layout.stride : row + col * x->layout.stride;
    return x->data + index * (int64_t)yk_dtype_size(x->layout.dtype);
}

static float read_element(const operand *x, int64_t row, int64_t col)
{
    float value;
    yk_convert(&value, YK_F32, element(x, row, col), x->layout.dtype, 1);
    return value;
}

/* The operand's rows, or its columns, one after another. */
static float *unpack(const operand *x, bool by_rows)
{
    int64_t rows = x->layout.rows, cols = x->layout.cols;
    float *values = calloc((size_t)(rows * cols), sizeof *values);
    for (int64_t row = 0; row < rows; row++)
        for (int64_t col = 0; col < cols; col++)
            values[by_rows ? row * cols + col : col * rows + row] = read_element(x, row, col);
    return values;
}

static void multiply(const void *data)
{
    const product *p = data;
    const operand *out = &p->operands[D];
    int64_t depth = p->operands[A].layout.cols;
    float *a = unpack(&p->operands[A], true), *b = unpack(&p->operands[B], false);
    for (int64_t col = 0; col < out->layout.cols; col++) {
        for (int64_t row = 0; row < out->layout.rows; row++) {
            float sum = 0;
            for (int64_t k = 0; k < depth; k++)
                sum += a[row * depth + k] * b[col * depth + k];
            sum *= p->alpha;
            sum += p->beta != 0 ? p->beta * read_element(&p->operands[C], row, col) : 0;
            sum += p->bias.data ? read_element(&p->bias, row, 0) : 0;
            yk_convert(element(out, row, col), out->layout.dtype, &sum, YK_F32, 1);
        }
    }
    memset(p->workspace, 0xFF, 1024);
    free(a);
    free(b);
}

static operand operand_of(const void *data, struct emu_layout layout, bool transposed,
                          size_t alignment)
{
    if (transposed)
        layout = (struct emu_layout){layout.dtype, layout.cols, layout.rows, layout.stride};
    return (operand){layout, emu_reach(data, alignment), transposed};
}

cublasStatus_t cublasLtMatmul(cublasLtHandle_t handle, cublasLtMatmulDesc_t operation,
                              const void *alpha, const void *a, cublasLtMatrixLayout_t a_layout,
                              const void *b, cublasLtMatrixLayout_t b_layout, const void *beta,
                              const void *c, cublasLtMatrixLayout_t c_layout, void *d,
                              cublasLtMatrixLayout_t d_layout,
                              const cublasLtMatmulAlgo_t *algorithm, void *workspace,
                              size_t workspace_size, cudaStream_t stream)
{
    const uint32_t *aligned = algorithm->alignments;
    const int32_t *options = operation->options;
    product p = {
        .operands = {operand_of(a, *a_layout, options[CUBLASLT_MATMUL_DESC_TRANSA], aligned[A]),
                     operand_of(b, *b_layout, options[CUBLASLT_MATMUL_DESC_TRANSB], aligned[B]),
                     operand_of(c, *c_layout, false, aligned[C]),
                     operand_of(d, *d_layout, false, aligned[D])},
        .alpha = *(const float *)alpha,
        .beta = *(const float *)beta,
        .workspace = emu_reach(workspace, 256),
    };
    if (has_bias(operation))
        p.bias = operand_of(operation->bias, *d_layout, false, aligned[D]);
    const struct emu_layout *left = &p.operands[A].layout, *right = &p.operands[B].layout;
    if (!handle || !stream || workspace_size < 1024 || left->cols != right->rows ||
        left->rows != d_layout->rows || right->cols != d_layout->cols)
        return CUBLAS_STATUS_INVALID_VALUE;
    emu_enqueue(stream, multiply, &p, sizeof p);
    return CUBLAS_STATUS_SUCCESS;
}
