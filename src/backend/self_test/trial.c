#include "backend/self_test/trial.h"

#include <math.h>
#include <stdio.h>

#include "backend/cpu/cpu.h"
#include "backend/fused.h"
#include "base/memory.h"

#define MEMBER(kernel, type) yk_##type##_args kernel;
typedef union {
    YK_KERNELS(MEMBER)
} any_args;

#define NAME(kernel, type) #kernel,
const char *yk_kernel_name(yk_kernel kernel)
{
    static const char *const names[] = {YK_KERNELS(NAME)};
    return names[kernel];
}

#define SHRINK(kernel, type)                             \
    case YK_KERNEL_##kernel:                             \
        small->kernel = *(const yk_##type##_args *)args; \
        yk_shrink_##kernel(c, &small->kernel);           \
        break;

static void shrink(yk_case *c, yk_kernel kernel, const void *args, any_args *small)
{
    switch (kernel) {
        YK_KERNELS(SHRINK)
    case YK_KERNEL_COUNT:
        break;
    }
}

#define CALL(kernel, type)             \
    case YK_KERNEL_##kernel:           \
        backend->kernel(device, args); \
        break;

static void call(const yk_backend *backend, yk_device *device, yk_kernel kernel, const void *args)
{
    switch (kernel) {
        YK_KERNELS(CALL)
    case YK_KERNEL_COUNT:
        break;
    }
}

static bool has_members(yk_kernel kernel)
{
    return kernel == YK_KERNEL_add_norm || kernel == YK_KERNEL_add_norm_backward ||
           kernel == YK_KERNEL_activation_sum;
}

static bool defers_sums(yk_kernel kernel)
{
    return kernel == YK_KERNEL_deferred_column_sum || kernel == YK_KERNEL_norm_backward ||
           kernel == YK_KERNEL_add_norm_backward || kernel == YK_KERNEL_activation_sum;
}

static int variants_of(yk_kernel kernel)
{
    const bool sums_columns = kernel == YK_KERNEL_column_sum ||
                              kernel == YK_KERNEL_deferred_column_sum ||
                              kernel == YK_KERNEL_activation_sum;
    return sums_columns ? 2 : 1;
}

/* They go through the table that the device shows, so a self-test in front of it sees them. */
static void call_members(yk_device *device, yk_kernel kernel, const void *args)
{
    const bool was_unfused = device->unfused;
    device->unfused = true;
    if (kernel == YK_KERNEL_add_norm)
        yk_run_add_norm(device, args);
    else if (kernel == YK_KERNEL_add_norm_backward)
        yk_run_add_norm_backward(device, args);
    else
        yk_run_activation_sum(device, args);
    device->unfused = was_unfused;
}

void yk_run_kernel(const yk_tester *tester, yk_kernel kernel, const void *args,
                   yk_kernel_choice choice)
{
    const yk_backend *backend = tester->backend;
    if (choice == YK_FASTEST) {
        call(backend, tester->device, kernel, args);
    } else if (has_members(kernel)) {
        call_members(tester->device, kernel, args);
    } else {
        backend->choose_kernels(tester->device, choice);
        call(backend, tester->device, kernel, args);
        backend->choose_kernels(tester->device, YK_FASTEST);
    }
}

static void run_reference(yk_device *cpu, yk_kernel kernel, const any_args *args)
{
    if (has_members(kernel)) {
        call_members(cpu, kernel, args);
    } else if (kernel == YK_KERNEL_matmul_add) {
        yk_matmul_args matmul = args->matmul_add.matmul;
        matmul.accumulate = true;
        cpu->backend->copy(cpu, &(yk_copy_args){.out = matmul.out,
                                                .x = args->matmul_add.residual,
                                                .rows = matmul.m,
                                                .cols = matmul.n});
        cpu->backend->matmul(cpu, &matmul);
    } else {
        call(cpu->backend, cpu, kernel, args);
    }
    cpu->backend->finish_sums(cpu);
}

int yk_tester_open(yk_tester *tester, yk_device *device)
{
    /* Two rows of a large vocabulary want the most. A device that is too small for that cannot hold
     * such a model either. */
    enum { LEAST_ROOM = 512 << 10, MOST_ROOM = 8 << 20 };
    *tester = (yk_tester){.device = device, .backend = device->backend};
    tester->room = YK_MAX(LEAST_ROOM, YK_MIN(MOST_ROOM, device->memory / 256));

    /* The CPU itself is held to its plainest code. */
    size_t isa = 0;
    while (device->is_host && yk_cpu_simd_at(isa + 1))
        isa++;
    char why[YK_REASON_SIZE];
    tester->cpu = yk_cpu_open(yk_cpu_simd_at(isa), YK_MATMUL_PACKED, why);
    if (!tester->cpu)
        return yk_fail(YOKE_EDEVICE, "cannot use the CPU for the self-test: %s", why);

    tester->expected = yk_alloc(1, tester->room);
    tester->actual = yk_alloc(1, tester->room);
    if (!tester->expected || !tester->actual)
        return YOKE_ENOMEM;
    tester->scratch = device->backend->alloc(device, tester->room);
    if (!tester->scratch)
        return yk_fail(YOKE_ENOMEM, "%s is full; see what uses its memory", device->name);
    return YOKE_OK;
}

void yk_tester_close(yk_tester *tester)
{
    if (tester->scratch)
        tester->backend->release(tester->device, tester->scratch, tester->room);
    if (tester->cpu)
        tester->cpu->backend->close(tester->cpu);
    free(tester->expected);
    free(tester->actual);
}

uint64_t yk_signature_of(const yk_tester *tester, yk_kernel kernel, const void *args)
{
    yk_case c;
    any_args small;
    yk_case_start(&c, NULL, tester->room);
    yk_case_number(&c, "kernel", kernel);
    shrink(&c, kernel, args, &small);
    return c.is_empty ? 0 : c.signature | 1;
}

static void try_variant(yk_tester *tester, yk_kernel kernel, const void *args,
                        yk_kernel_choice choice, int variant, yk_trial *trial)
{
    yk_device *device = tester->device;
    const yk_backend *backend = tester->backend;
    yk_case c;
    any_args small;
    yk_case_start(&c, tester->expected, tester->room);
    c.variant = variant;
    c.device = device;
    c.cpu = tester->cpu;
    shrink(&c, kernel, args, &small);
    snprintf(trial->features, sizeof trial->features, "%s", c.features);
    if (!c.memory) {
        snprintf(device->failure, sizeof device->failure,
                 "there is not enough memory for the self-test of %s; use a larger GPU",
                 yk_kernel_name(kernel));
        return;
    }

    backend->upload(device, tester->scratch, c.memory, c.used);
    yk_case_move(&c, c.memory, tester->scratch);
    yk_run_kernel(tester, kernel, &small, choice);
    if (defers_sums(kernel))
        backend->finish_sums(device);
    yk_case_move(&c, tester->scratch, c.memory);
    run_reference(tester->cpu, kernel, &small);
    /* Earlier work may be waiting for another rank. It is waited for here, since a download would
     * do so inside the driver. */
    backend->synchronize(device);
    backend->download(device, tester->actual, tester->scratch, c.used);
    if (!*device->failure)
        trial->error = fmax(trial->error, yk_case_compare(&c, tester->actual, trial->finding));
}

/* Whether that choice means other code than the fastest. */
static bool is_an_alternative(yk_kernel kernel, const any_args *args, yk_kernel_choice choice)
{
    switch (kernel) {
    case YK_KERNEL_matmul:
        return choice == YK_PLAINEST || args->matmul.bias;
    case YK_KERNEL_matmul_add:
        return true;
    case YK_KERNEL_grouped_matmul:
        return choice == YK_PLAINEST && args->grouped_matmul.a.dtype != YK_F32;
    case YK_KERNEL_grouped_gradient:
        return choice == YK_PLAINEST && args->grouped_gradient.a.dtype != YK_F32;
    case YK_KERNEL_delta_rule:
        return choice == YK_PLAINEST && args->delta_rule.q.dtype == YK_BF16;
    case YK_KERNEL_delta_rule_backward:
        return choice == YK_PLAINEST && args->delta_rule_backward.forward.q.dtype == YK_BF16;
    case YK_KERNEL_attention:
        return choice == YK_PLAINEST && args->attention.q.dtype != YK_F32;
    case YK_KERNEL_attention_backward:
        return choice == YK_PLAINEST && args->attention_backward.forward.q.dtype != YK_F32;
    case YK_KERNEL_disentangled: /* in fp32 too, for its matmuls */
    case YK_KERNEL_disentangled_backward:
        return choice == YK_PLAINEST;
    default:
        return false;
    }
}

/* A library may refuse a matmul's real size, though not its case's. The back end then steps down
 * by itself, so a matmul passes only if its plainer kernels do. */
static bool may_fall_to(const yk_tester *tester, yk_kernel kernel, const void *args,
                        yk_kernel_choice choice)
{
    return (kernel == YK_KERNEL_matmul || kernel == YK_KERNEL_matmul_add) &&
           tester->backend->choose_kernels && is_an_alternative(kernel, args, choice);
}

bool yk_try_kernel(yk_tester *tester, yk_kernel kernel, const void *args, yk_kernel_choice choice,
                   yk_trial *trial)
{
    yk_device *device = tester->device;
    /* What the back end has to say of a case's made-up sizes would only puzzle the user. */
    void (*warn)(const char *) = device->warn;
    device->warn = NULL;
    /* Waking a team of threads takes longer than a case does. */
    const int threads = yk_cpu_threads(tester->cpu);
    ((yk_cpu *)tester->cpu)->threads = 1;

    *trial = (yk_trial){0};
    for (int i = 0; i < variants_of(kernel) && trial->error <= 1 && !*device->failure; i++)
        try_variant(tester, kernel, args, choice, i, trial);
    while (choice < YK_PLAINEST && trial->error <= 1 && !*device->failure) {
        choice++;
        if (may_fall_to(tester, kernel, args, choice))
            try_variant(tester, kernel, args, choice, 0, trial);
    }

    ((yk_cpu *)tester->cpu)->threads = threads;
    device->warn = warn;
    return trial->error <= 1 && !*device->failure;
}

yk_kernel_choice yk_step_down(yk_tester *tester, yk_kernel kernel, const void *args)
{
    if (has_members(kernel))
        return YK_UNFUSED;
    yk_trial trial;
    for (yk_kernel_choice choice = YK_UNFUSED; choice <= YK_PLAINEST; choice++)
        if (tester->backend->choose_kernels && is_an_alternative(kernel, args, choice) &&
            yk_try_kernel(tester, kernel, args, choice, &trial))
            return choice;
    return YK_FASTEST;
}
