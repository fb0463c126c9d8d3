/* cuBLASLt, loaded at run time so that its absence can be explained. */
#ifndef YK_BACKEND_CUDA_BLAS_H
#define YK_BACKEND_CUDA_BLAS_H

#include <cublasLt.h>

#include "backend/cuda/state.h"

/* Each is the library's function of that name with "cublasLt" in front. */
#define YK_CUDA_BLAS_FUNCTIONS(X)   \
    X(Create)                       \
    X(Destroy)                      \
    X(GetVersion)                   \
    X(GetStatusString)              \
    X(MatrixLayoutCreate)           \
    X(MatrixLayoutDestroy)          \
    X(MatrixLayoutSetAttribute)     \
    X(MatmulDescCreate)             \
    X(MatmulDescDestroy)            \
    X(MatmulDescSetAttribute)       \
    X(MatmulPreferenceCreate)       \
    X(MatmulPreferenceDestroy)      \
    X(MatmulPreferenceSetAttribute) \
    X(MatmulAlgoGetHeuristic)       \
    X(Matmul)

/* All that the choice of an algorithm depends on. It has no padding, so it compares as bytes. */
typedef struct {
    int64_t m, n, k, a_stride, b_stride, out_stride;
    yk_cuda_matmul_batch batch;
    uint16_t a_alignment, b_alignment, out_alignment, bias_alignment; /* the last is 0 for none */
    uint16_t dtype, out_dtype;
    uint8_t a_transposed, b_transposed;
    uint16_t accumulate;
} yk_cuda_matmul_key;

typedef struct {
    yk_cuda_matmul_key key;
    bool supported;
    cublasLtMatmulAlgo_t algorithm;
} yk_cuda_plan;

enum { YK_CUDA_PLAN_SLOTS = 8192 };

struct yk_cuda_blas {
/* NOLINTNEXTLINE(bugprone-macro-parentheses): the argument is a member's name */
#define YK_DECLARE(name) __typeof__(&cublasLt##name) name;
    YK_CUDA_BLAS_FUNCTIONS(YK_DECLARE)
#undef YK_DECLARE
    cublasLtHandle_t handle;
    /* A new plan replaces the one in its slot, so ragged batches cannot make this grow. */
    yk_cuda_plan plans[YK_CUDA_PLAN_SLOTS];
};

bool yk_cuda_open_blas(yk_device *);
void yk_cuda_close_blas(yk_device *);

#endif
