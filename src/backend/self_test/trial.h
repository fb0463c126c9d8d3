/* Runs the case of a kernel call on a device and on the CPU. */
#ifndef YK_BACKEND_SELF_TEST_TRIAL_H
#define YK_BACKEND_SELF_TEST_TRIAL_H

#include "backend/self_test/shrink.h"

#define YK_KERNEL_ID(kernel, type) YK_KERNEL_##kernel,
typedef enum { YK_KERNELS(YK_KERNEL_ID) YK_KERNEL_COUNT } yk_kernel;
#undef YK_KERNEL_ID

const char *yk_kernel_name(yk_kernel kernel);

/* It takes all its memory when it opens. To allocate or free device memory during a step could
 * deadlock with another rank's collective. */
typedef struct {
    yk_device *device;
    const yk_backend *backend; /* the device's own table, whatever stands in front of it later */
    yk_device *cpu;
    size_t room;             /* in each of the three below */
    char *scratch;           /* on the device */
    char *expected, *actual; /* on the host */
} yk_tester;

/* Close it even if this fails. */
int yk_tester_open(yk_tester *tester, yk_device *device);
void yk_tester_close(yk_tester *tester);

/* Calls with one signature have the same case. 0 is for a call with nothing to do. */
uint64_t yk_signature_of(const yk_tester *tester, yk_kernel kernel, const void *args);

typedef struct {
    double error; /* the largest, as a share of its tolerance */
    char features[YK_CASE_TEXT_SIZE], finding[YK_CASE_TEXT_SIZE];
} yk_trial;

/* Whether the call's case passes. It follows no pointer in `args`, and waits for the device. */
bool yk_try_kernel(yk_tester *tester, yk_kernel kernel, const void *args, yk_kernel_choice choice,
                   yk_trial *trial);

/* For a call whose fastest kernel has failed: the next choice that passes, or else YK_FASTEST. The
 * members of a fused kernel are not tried here, since each is a call of its own. */
yk_kernel_choice yk_step_down(yk_tester *tester, yk_kernel kernel, const void *args);

/* Makes the call itself. */
void yk_run_kernel(const yk_tester *tester, yk_kernel kernel, const void *args,
                   yk_kernel_choice choice);

#endif
