/* Column-major products with cuBLASLt's rules. It finds no algorithm for some of the layouts that
 * the real library may refuse, so that the module's fallbacks run too. */
#include <cublasLt.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>

#include "base/counter_random.h"
#include "base/dtype.h"
#include "emulation.h"

enum { A, B, C, D, OPERANDS };

struct emu_handle {
    char unused;
};

struct emu_layout {
    yk_dtype dtype;
    int64_t rows, cols, stride;
    int32_t batch_count;
    int64_t batch_step;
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
    return CREATE(layout, (struct emu_layout){dtype, (int64_t)rows, (int64_t)cols, stride, 1, 0});
}

cublasStatus_t cublasLtMatrixLayoutDestroy(cublasLtMatrixLayout_t layout)
{
    return destroy(layout);
}

cublasStatus_t cublasLtMatrixLayoutSetAttribute(cublasLtMatrixLayout_t layout,
                                                cublasLtMatrixLayoutAttribute_t name,
                                                const void *value, size_t size)
{
    if (name == CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT)
        return set(&layout->batch_count, sizeof layout->batch_count, value, size);
    return set(&layout->batch_step, sizeof layout->batch_step, value, size);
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

_Atomic int emu_heuristic_calls; /* for tests to read */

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
        emu_fault("cuBLASLt was asked for types that it does not multiply");
    emu_heuristic_calls++;
    const uint32_t *limits = preference->limits;
    if (d->dtype != YK_F32 && limits[CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK] !=
                                  CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE)
        emu_fault("cuBLASLt was allowed to round a split k's partial sums to 16 bits");
    /* The real library does not always call a layout that it refuses unsupported. */
    if (limits[A] < 4 && limits[B] < 4)
        return CUBLAS_STATUS_INVALID_VALUE;
    *found = limits[A] >= 4 && !(has_bias(operation) && limits[D] < 8);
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

/* Converts `count` elements of a column, or of a row if the operand is transposed. */
static void read_line(float *to, const operand *x, int64_t row, int64_t col, int64_t count)
{
    yk_convert(to, YK_F32, element(x, row, col), x->layout.dtype, (size_t)count);
}

/* Some of the operand's rows in fp32, column by column, with columns `stride` apart. */
static void unpack(float *to, int64_t stride, const operand *x, int64_t first, int64_t rows)
{
    const int64_t cols = x->layout.cols;
    float *line = calloc((size_t)cols, sizeof *line);
    for (int64_t col = 0; !x->transposed && col < cols; col++)
        read_line(to + col * stride, x, first, col, rows);
    for (int64_t row = 0; x->transposed && row < rows; row++) {
        read_line(line, x, first + row, 0, cols);
        for (int64_t col = 0; col < cols; col++)
            to[col * stride + row] = line[col];
    }
    free(line);
}

/* The output is made a panel of rows at a time, which is fast enough for a real small model. */
enum { PANEL_ROWS = 32 };

static void add_line(float *sums, const operand *x, float factor, int64_t first, int64_t col,
                     int64_t rows)
{
    float line[PANEL_ROWS];
    read_line(line, x, first, col, rows);
    for (int64_t row = 0; row < rows; row++)
        sums[row] += factor * line[row];
}

/* It reads only this file's own copies, so the sanitizers may leave it fast. */
__attribute__((no_sanitize("address", "undefined"))) static void
multiply_panel(float *sums, const float *panel, const float *column, int64_t depth, float alpha)
{
    float totals[PANEL_ROWS] = {0};
    for (int64_t k = 0; k < depth; k++)
        for (int row = 0; row < PANEL_ROWS; row++)
            totals[row] += panel[k * PANEL_ROWS + row] * column[k];
    for (int row = 0; row < PANEL_ROWS; row++)
        sums[row] = alpha * totals[row];
}

static void multiply(const void *data)
{
    const product *p = data;
    const operand *out = &p->operands[D];
    const int64_t depth = p->operands[A].layout.cols, cols = out->layout.cols;
    float *panel = calloc((size_t)(depth * PANEL_ROWS), sizeof *panel);
    float *b = calloc((size_t)(depth * cols), sizeof *b);
    unpack(b, depth, &p->operands[B], 0, depth);
    for (int64_t first = 0; first < out->layout.rows; first += PANEL_ROWS) {
        const int64_t left = out->layout.rows - first, rows = left < PANEL_ROWS ? left : PANEL_ROWS;
        unpack(panel, PANEL_ROWS, &p->operands[A], first, rows);
        for (int64_t col = 0; col < cols; col++) {
            float sums[PANEL_ROWS];
            multiply_panel(sums, panel, b + col * depth, depth, p->alpha);
            if (p->beta != 0)
                add_line(sums, &p->operands[C], p->beta, first, col, rows);
            if (p->bias.data)
                add_line(sums, &p->bias, 1, first, 0, rows);
            yk_convert(element(out, first, col), out->layout.dtype, sums, YK_F32, (size_t)rows);
        }
    }
    memset(p->workspace, 0xFF, 1024);
    free(panel);
    free(b);
}

static operand operand_of(const void *data, struct emu_layout layout, bool transposed,
                          size_t alignment)
{
    if (transposed) {
        const int64_t rows = layout.cols;
        layout.cols = layout.rows;
        layout.rows = rows;
    }
    if ((size_t)layout.batch_step * yk_dtype_size(layout.dtype) % alignment)
        emu_fault("a batch's matrices are less aligned than cuBLASLt was told");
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
        left->rows != d_layout->rows || right->cols != d_layout->cols ||
        left->batch_count != d_layout->batch_count || right->batch_count != d_layout->batch_count)
        return CUBLAS_STATUS_INVALID_VALUE;
    /* Any new shape may want a kernel that is not loaded yet. */
    emu_load_kernel(yk_random_fold(yk_random_fold((uint64_t)left->rows, (uint64_t)left->cols),
                                   (uint64_t)right->cols));
    for (int32_t i = 0; i < d_layout->batch_count; i++) {
        emu_enqueue(stream, multiply, &p, sizeof p);
        for (operand *x = p.operands; x < p.operands + OPERANDS; x++)
            x->data += x->layout.batch_step * (int64_t)yk_dtype_size(x->layout.dtype);
    }
    return CUBLAS_STATUS_SUCCESS;
}
