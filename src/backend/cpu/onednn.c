#include "backend/cpu/onednn.h"

#include <omp.h>
#include <oneapi/dnnl/dnnl.h>
#include <stdio.h>
#include <string.h>

#include "base/memory.h"

struct yk_onednn {
    dnnl_engine_t engine;
    dnnl_stream_t stream;
    dnnl_primitive_attr_t overwrite, accumulate;
    char version[32];
};

enum { A, B, OUT, BIAS, OPERANDS };

typedef dnnl_memory_desc_t layout;

/* The two major versions differ in who owns a descriptor, and in the steps to a primitive's. */
#if DNNL_VERSION_MAJOR >= 3
#define LAYOUT_ARGUMENT(value) (value)
#define layout_create dnnl_memory_desc_create_with_strides
#define layout_destroy dnnl_memory_desc_destroy
#define append_sum(post_ops) dnnl_post_ops_append_sum(post_ops, 1, 0, dnnl_data_type_undef)

static dnnl_status_t describe_matmul(dnnl_primitive_desc_t *out, dnnl_engine_t engine,
                                     const layout *layouts, bool biased, dnnl_primitive_attr_t attr)
{
    return dnnl_matmul_primitive_desc_create(out, engine, layouts[A], layouts[B],
                                             biased ? layouts[BIAS] : NULL, layouts[OUT], attr);
}
#else
#define LAYOUT_ARGUMENT(value) (&(value))
#define layout_create dnnl_memory_desc_init_by_strides
#define layout_destroy(value) ((void)(value))
#define append_sum(post_ops) dnnl_post_ops_append_sum(post_ops, 1)

static dnnl_status_t describe_matmul(dnnl_primitive_desc_t *out, dnnl_engine_t engine,
                                     const layout *layouts, bool biased, dnnl_primitive_attr_t attr)
{
    dnnl_matmul_desc_t matmul;
    dnnl_status_t status = dnnl_matmul_desc_init(&matmul, &layouts[A], &layouts[B],
                                                 biased ? &layouts[BIAS] : NULL, &layouts[OUT]);
    return status ? status : dnnl_primitive_desc_create(out, &matmul, attr, engine, NULL);
}
#endif

yk_onednn *yk_onednn_new(void)
{
    yk_onednn *onednn = yk_alloc(1, sizeof *onednn);
    dnnl_post_ops_t sum = NULL;
    bool failed = !onednn || dnnl_engine_create(&onednn->engine, dnnl_cpu, 0) ||
                  dnnl_stream_create(&onednn->stream, onednn->engine, dnnl_stream_default_flags) ||
                  dnnl_primitive_attr_create(&onednn->overwrite) ||
                  dnnl_primitive_attr_create(&onednn->accumulate) || dnnl_post_ops_create(&sum) ||
                  append_sum(sum) || dnnl_primitive_attr_set_post_ops(onednn->accumulate, sum);
    dnnl_post_ops_destroy(sum);
    if (failed) {
        yk_onednn_free(onednn);
        return NULL;
    }
    snprintf(onednn->version, sizeof onednn->version, "%d.%d", dnnl_version()->major,
             dnnl_version()->minor);
    return onednn;
}

void yk_onednn_free(yk_onednn *onednn)
{
    if (!onednn)
        return;
    dnnl_primitive_attr_destroy(onednn->overwrite);
    dnnl_primitive_attr_destroy(onednn->accumulate);
    dnnl_stream_destroy(onednn->stream);
    if (onednn->engine)
        dnnl_engine_destroy(onednn->engine);
    free(onednn);
}

const char *yk_onednn_version(const yk_onednn *onednn)
{
    return onednn->version;
}

bool yk_onednn_has_bf16(void)
{
    /* Each instruction set's value holds the bits of those that it extends. */
    unsigned wanted = dnnl_cpu_isa_avx512_core_bf16;
    return ((unsigned)dnnl_get_effective_cpu_isa() & wanted) == wanted;
}

static dnnl_status_t describe_operand(layout *out, yk_matrix matrix, int64_t rows, int64_t cols,
                                      bool transposed)
{
    dnnl_dims_t sizes = {rows, cols};
    dnnl_dims_t strides = {transposed ? 1 : matrix.stride, transposed ? matrix.stride : 1};
    return layout_create(out, 2, sizes, matrix.dtype == YK_F32 ? dnnl_f32 : dnnl_bf16, strides);
}

/* oneDNN caches primitives, so only a shape's first use generates code. */
static dnnl_primitive_t create_primitive(yk_onednn *onednn, const yk_matmul_args *args,
                                         layout *layouts)
{
    yk_matrix bias = {.data = NULL, .dtype = args->out.dtype, .stride = args->n};
    dnnl_primitive_desc_t description = NULL;
    dnnl_primitive_t primitive = NULL;
    const char *implementation = "";
    bool failed =
        describe_operand(&layouts[A], args->a, args->m, args->k, args->a_transposed) ||
        describe_operand(&layouts[B], args->b, args->k, args->n, args->b_transposed) ||
        describe_operand(&layouts[OUT], args->out, args->m, args->n, false) ||
        describe_operand(&layouts[BIAS], bias, 1, args->n, false) ||
        describe_matmul(&description, onednn->engine, layouts, args->bias != NULL,
                        args->accumulate ? onednn->accumulate : onednn->overwrite) ||
        dnnl_primitive_desc_query(description, dnnl_query_impl_info_str, 0, &implementation) ||
        !strncmp(implementation, "ref", 3) || dnnl_primitive_create(&primitive, description);
    dnnl_primitive_desc_destroy(description);
    return failed ? NULL : primitive;
}

static dnnl_status_t execute(yk_onednn *onednn, dnnl_primitive_t primitive,
                             const yk_matmul_args *args, const layout *layouts)
{
    void *data[OPERANDS] = {args->a.data, args->b.data, args->out.data, (void *)args->bias};
    dnnl_exec_arg_t operands[OPERANDS] = {{.arg = DNNL_ARG_SRC},
                                          {.arg = DNNL_ARG_WEIGHTS},
                                          {.arg = DNNL_ARG_DST},
                                          {.arg = DNNL_ARG_BIAS}};
    int count = args->bias ? OPERANDS : BIAS;
    dnnl_status_t status = dnnl_success;
    for (int i = 0; i < count && !status; i++)
        status = dnnl_memory_create(&operands[i].memory, LAYOUT_ARGUMENT(layouts[i]),
                                    onednn->engine, data[i]);
    if (!status)
        status = dnnl_primitive_execute(primitive, onednn->stream, count, operands);
    if (!status)
        status = dnnl_stream_wait(onednn->stream);
    for (int i = 0; i < count; i++)
        dnnl_memory_destroy(operands[i].memory);
    return status;
}

bool yk_onednn_matmul(yk_onednn *onednn, const yk_matmul_args *args, int threads,
                      char failure[YK_REASON_SIZE])
{
    int host_threads = omp_get_max_threads();
    omp_set_num_threads(threads);
    layout layouts[OPERANDS] = {0};
    dnnl_primitive_t primitive = create_primitive(onednn, args, layouts);
    bool created = primitive != NULL;
    if (created) {
        dnnl_status_t status = execute(onednn, primitive, args, layouts);
        if (status && !*failure)
            snprintf(failure, YK_REASON_SIZE, "oneDNN failed in a matmul (status %d)", (int)status);
        dnnl_primitive_destroy(primitive);
    }
    for (int i = 0; i < OPERANDS; i++)
        layout_destroy(layouts[i]);
    omp_set_num_threads(host_threads);
    return created;
}
