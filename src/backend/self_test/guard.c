#include "backend/self_test/guard.h"

#include <stdio.h>
#include <string.h>

#include "backend/self_test/trial.h"
#include "base/log.h"
#include "base/memory.h"
#include "base/system.h"

typedef struct {
    uint64_t signature;
    yk_kernel_choice choice;
} outcome;

typedef struct {
    yk_backend table; /* first, so that the device's pointer to it finds the rest */
    yk_tester tester;
    YK_LIST(outcome) outcomes; /* a run has a few dozen */
    int stepped_down;
    bool has_warned[YK_KERNEL_COUNT][YK_PLAINEST + 1];
    bool is_announced;
    double seconds;
} guard;

static guard *guard_of(const yk_device *device)
{
    return (guard *)device->backend;
}

static const char *describe_choice(yk_kernel kernel, yk_kernel_choice choice)
{
    if (choice == YK_UNFUSED)
        return "its parts run one by one, which is a little slower";
    return kernel == YK_KERNEL_matmul || kernel == YK_KERNEL_matmul_add
               ? "a plain kernel takes its place, which is far slower"
               : "a kernel without tensor cores takes its place, which is slower";
}

static void report_mismatch(guard *g, yk_kernel kernel, const yk_trial *trial,
                            yk_kernel_choice choice)
{
    yk_device *device = g->tester.device;
    char mismatch[2 * YK_CASE_TEXT_SIZE + 80], warning[2 * YK_REASON_SIZE];
    snprintf(mismatch, sizeof mismatch, "in the self-test, the kernel %s (%s) on GPU %d %s",
             yk_kernel_name(kernel), trial->features, device->index, trial->finding);
    if (choice == YK_FASTEST) {
        snprintf(device->failure, sizeof device->failure,
                 "%s, and no plainer kernel passes; try another GPU, a newer driver or --use_cpu, "
                 "and report this with the output of yoke env --check",
                 mismatch);
        return;
    }
    g->stepped_down++;
    if (g->has_warned[kernel][choice] || !device->warn)
        return;
    g->has_warned[kernel][choice] = true;
    snprintf(warning, sizeof warning,
             "%s, so %s. Please report this with the output of yoke env --check", mismatch,
             describe_choice(kernel, choice));
    device->warn(warning);
}

static yk_kernel_choice judge(guard *g, yk_kernel kernel, const void *args)
{
    const yk_device *device = g->tester.device;
    yk_trial trial;
    if (yk_try_kernel(&g->tester, kernel, args, YK_FASTEST, &trial) || *device->failure)
        return YK_FASTEST;
    const yk_kernel_choice choice = yk_step_down(&g->tester, kernel, args);
    report_mismatch(g, kernel, &trial, choice);
    return choice;
}

static yk_kernel_choice choice_for(guard *g, yk_kernel kernel, const void *args)
{
    const uint64_t signature = yk_signature_of(&g->tester, kernel, args);
    if (!signature)
        return YK_FASTEST;
    for (size_t i = 0; i < g->outcomes.count; i++)
        if (g->outcomes.items[i].signature == signature)
            return g->outcomes.items[i].choice;

    g->tester.backend->synchronize(
        g->tester.device); /* the run's own work is not the test's time */
    const double start = yk_seconds();
    const yk_kernel_choice choice = judge(g, kernel, args);
    g->seconds += yk_seconds() - start;
    /* With no memory to note the outcome, the next call is only tested again. */
    (void)yk_list_push(&g->outcomes, (outcome){signature, choice});
    return choice;
}

static void run_guarded(yk_device *device, yk_kernel kernel, const void *args)
{
    guard *g = guard_of(device);
    if (*device->failure)
        return;
    const yk_kernel_choice choice = choice_for(g, kernel, args);
    if (!*device->failure)
        yk_run_kernel(&g->tester, kernel, args, choice);
}

#define DEFINE_GUARDED(kernel, type)                                              \
    static void guarded_##kernel(yk_device *device, const yk_##type##_args *args) \
    {                                                                             \
        run_guarded(device, YK_KERNEL_##kernel, args);                            \
    }
YK_KERNELS(DEFINE_GUARDED)

/* The members from `copy` on are the kernels, attention_scratch_size and finish_sums. */
_Static_assert(sizeof(yk_backend) - offsetof(yk_backend, copy) ==
                   (YK_KERNEL_COUNT + 2) * sizeof(void (*)(void)),
               "every kernel needs an entry in YK_KERNELS, and a case");

static void close_guarded(yk_device *device)
{
    guard *g = guard_of(device);
    device->backend = g->tester.backend;
    yk_tester_close(&g->tester);
    free(g->outcomes.items);
    free(g);
    device->backend->close(device);
}

#define INSTALL_GUARDED(kernel, type) g->table.kernel = g->table.kernel ? guarded_##kernel : NULL;

int yk_guard_device(yk_device *device)
{
    guard *g = yk_alloc(1, sizeof *g);
    if (!g)
        return YOKE_ENOMEM;
    int status = yk_tester_open(&g->tester, device);
    g->table = *device->backend;
    g->table.close = close_guarded;
    YK_KERNELS(INSTALL_GUARDED)
    device->backend = &g->table;
    return status;
}

void yk_announce_self_test(yk_device *device)
{
    guard *g = device->backend->close == close_guarded ? guard_of(device) : NULL;
    if (!g || g->is_announced || *device->failure)
        return;
    g->is_announced = true;
    char but[64] = "";
    if (g->stepped_down)
        snprintf(but, sizeof but, ", %d of them on plainer kernels", g->stepped_down);
    yk_log_info("self-test  passed: %zu cases match the CPU%s (%.2f s)", g->outcomes.count, but,
                g->seconds);
}
