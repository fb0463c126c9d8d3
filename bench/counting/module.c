/* The CUDA module as an H100 that has no memory and computes nothing, so that a step of any size
 * takes no time. The module's own host code decides the launches. At the end of each step this
 * prints a line for each kind of call: "counted KIND LAUNCHES BYTES", and then "counted step".
 *
 * A call's bytes are the sizes of the matrices that it reads and writes, and of the partial sums
 * that it leaves, which are read again. Matmuls and attention have none: they are bound by
 * arithmetic. */
#include <stdio.h>
#include <string.h>

#include "backend/cuda/state.h"
#include "launches.h"

enum { H100_MULTIPROCESSORS = 132, MOST_KINDS = 32 };

const yk_backend *yk_cuda_module(void); /* the build gives yoke_backend_module() this name */
__attribute__((visibility("default"))) const yk_backend *yoke_backend_module(void);

static yk_backend table;
static size_t allocated;

static struct {
    const char *kind;
    int64_t launches;
    double bytes;
} tallies[MOST_KINDS];

/* Gives the launches and partial sums since the last call to `kind`. */
static void tally(yk_device *device, const char *kind, double bytes)
{
    static int64_t partial_sums;
    int64_t used = yk_cuda(device)->partial_sums.used;
    bytes += 2.0 * sizeof(float) * (double)(used < partial_sums ? used : used - partial_sums);
    partial_sums = used;

    int i = 0;
    while (tallies[i].kind && strcmp(tallies[i].kind, kind) != 0)
        i++;
    tallies[i].kind = kind;
    tallies[i].launches += launch_count;
    tallies[i].bytes += bytes;
    launch_count = 0;
}

static double width(yk_matrix matrix)
{
    return matrix.data ? (double)yk_dtype_size(matrix.dtype) : 0;
}

#define ELEMENTS(args) ((double)(args).rows * (double)(args).cols)

static double add_bytes(yk_dropout_add_args a)
{
    return ELEMENTS(a) * (width(a.out) + width(a.x) + width(a.residual));
}

static double dequantize_bytes(yk_dequantize_args a)
{
    const yk_quantization kind = a.tensor.shape.quantization;
    const double scale_size = kind == YK_4BIT ? sizeof(float) : 1;
    const double read = kind == YK_INT8 ? 1 : 0.5 + scale_size / YK_4BIT_BLOCK;
    return (double)(a.rows * a.tensor.shape.cols) * (read + width(a.out));
}

static double norm_backward_bytes(yk_norm_backward_args a)
{
    const double input = width(a.out.data ? a.out : a.x);
    return ELEMENTS(a) * (width(a.x_grad) * (1 + a.accumulate) + width(a.out_grad) + input);
}

static double activation_bytes(yk_activation_args a)
{
    return ELEMENTS(a) *
           (width(a.out) + width(a.x) + width(a.out_grad) + width(a.gated) + width(a.gated_grad));
}

/* What the kernel does not keep in shared memory, it reads twice. */
static double loss_bytes(yk_cross_entropy_args a)
{
    double row = (double)a.cols * width(a.logits), kept = (double)last_shared_size;
    return (double)a.rows * (row + (kept < row ? row - kept : 0)) +
           ELEMENTS(a) * width(a.logits_grad);
}

/* X(the table's member, its arguments' name, the kind, the bytes as a function of `a`) */
#define KERNELS(X)                                                                               \
    X(copy, copy, "copies", ELEMENTS(a) * (width(a.out) + width(a.x)))                           \
    X(dequantize, dequantize, "dequantizing", dequantize_bytes(a))                               \
    X(gather, gather, "lookups",                                                                 \
      ELEMENTS(a) * (width(a.out) * (1 + a.accumulate) + width(a.table)))                        \
    X(scatter_add, scatter_add, "lookups",                                                       \
      (double)(a.groups * a.cols) * (2 * width(a.table) + width(a.x)))                           \
    X(dropout_add, dropout_add, "adds-and-casts", add_bytes(a))                                  \
    X(column_sum, column_sum, "column-sums", ELEMENTS(a) * width(a.x))                           \
    X(deferred_column_sum, column_sum, "column-sums", ELEMENTS(a) * width(a.x))                  \
    X(norm, norm, "norms", ELEMENTS(a) * (width(a.out) + width(a.x)))                            \
    X(add_norm, add_norm, "norms", add_bytes(a.add) + ELEMENTS(a.norm) * width(a.norm.out))      \
    X(norm_backward, norm_backward, "norms", norm_backward_bytes(a))                             \
    X(add_norm_backward, add_norm_backward, "norms",                                             \
      norm_backward_bytes(a.norm) + ELEMENTS(a.branch) * width(a.branch.out))                    \
    X(activation, activation, "activations", activation_bytes(a))                                \
    X(activation_sum, activation_sum, "activations", activation_bytes(a.activation))             \
    X(rotate, rotate, "rotary", 2 * (double)(a.rows * a.heads * a.head_dim) * width(a.x))        \
    X(cross_entropy, cross_entropy, "loss", loss_bytes(a))                                       \
    X(sum, sum, "optimizer", 4 * (double)a.count)                                                \
    X(adamw, adamw, "optimizer", (double)a.count * (28 + 4 * !a.keeps_grads + width(a.working))) \
    X(adamw_8bit, adamw_8bit, "optimizer",                                                       \
      (double)a.adamw.count * (16.125 + 4 * !a.adamw.keeps_grads + width(a.adamw.working)))      \
    X(attention, attention, "attention", 0)                                                      \
    X(attention_backward, attention_backward, "attention", 0)

#define DEFINE(member, arguments, kind, bytes)                               \
    static void member(yk_device *device, const yk_##arguments##_args *args) \
    {                                                                        \
        const yk_##arguments##_args a = *args;                               \
        yk_cuda_module()->member(device, &a);                                \
        tally(device, kind, bytes);                                          \
    }
KERNELS(DEFINE)

static void finish_sums(yk_device *device)
{
    yk_cuda_finish_sums(device);
    tally(device, "column-sums", 0);
}

/* NOLINTBEGIN(misc-unused-parameters): the signatures are those of the back end's table */

/* cuBLASLt may take a second launch for a split k, which cannot be known without a GPU. */
static void matmul(yk_device *device, const yk_matmul_args *args)
{
    launch_count++;
    tally(device, "matmuls", 0);
}

static void matmul_add(yk_device *device, const yk_matmul_add_args *args)
{
    matmul(device, &args->matmul);
}

/* The build sends the module's own calls here too. */
void count_zero(yk_device *device, void *memory, size_t size) __asm__("__wrap_yk_cuda_zero");
void count_zero(yk_device *device, void *memory, size_t size)
{
    launch_count += size > 0;
    tally(device, "clearing", (double)size);
}

static void *alloc(yk_device *device, size_t size)
{
    const uintptr_t nowhere = (uintptr_t)1 << 54, address = nowhere + allocated;
    allocated += (size + YK_DEVICE_ALIGNMENT - 1) / YK_DEVICE_ALIGNMENT * YK_DEVICE_ALIGNMENT;
    return (void *)address; /* NOLINT(performance-no-int-to-ptr) */
}

static void release(yk_device *device, void *memory, size_t size)
{
}

static size_t free_memory(yk_device *device)
{
    return yk_cuda_free_memory(device) - allocated;
}

static void upload(yk_device *device, void *memory, const void *host, size_t size)
{
}

/* A step's one download is of its loss and its gradient's norm, which must be finite to go on. */
static void download(yk_device *device, void *host, const void *memory, size_t size)
{
    memset(host, 0, size);
    for (int i = 0; tallies[i].kind; i++)
        printf("counted %s %lld %.0f\n", tallies[i].kind, (long long)tallies[i].launches,
               tallies[i].bytes);
    printf("counted step\n");
    fflush(stdout);
    memset(tallies, 0, sizeof tallies);
}

/* NOLINTEND(misc-unused-parameters) */

static yk_device *open_device(int index, char why[YK_REASON_SIZE])
{
    yk_device *device = yk_cuda_open(index, why);
    if (device) {
        device->backend = &table;
        yk_cuda(device)->multiprocessors = H100_MULTIPROCESSORS;
    }
    return device;
}

const yk_backend *yoke_backend_module(void)
{
    table = *yk_cuda_module();
#define REPLACE(member, ...) table.member = member;
    KERNELS(REPLACE)
    table.finish_sums = finish_sums;
    table.matmul = matmul;
    table.matmul_add = matmul_add;
    table.open = open_device;
    table.alloc = alloc;
    table.release = release;
    table.free_memory = free_memory;
    table.upload = upload;
    table.download = download;
    return &table;
}
