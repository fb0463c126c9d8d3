#include "backend/self_test/survey.h"

#include <math.h>

#include "base/error.h"
#include "base/system.h"

enum { MOST_LISTED_FOR_A_KERNEL = 3 };

typedef struct {
    int cases, mismatches;
    double error; /* the largest, as a share of its tolerance */
} tally;

typedef struct {
    yk_tester tester;
    FILE *report;
    tally tallies[YK_KERNEL_COUNT];
} survey;

#define IS_THERE(kernel, type) backend->kernel != NULL,

static bool has_kernel(const yk_backend *backend, yk_kernel kernel, yk_kernel_choice choice)
{
    const bool is_there[] = {YK_KERNELS(IS_THERE)};
    return is_there[kernel] && (choice == YK_FASTEST || backend->choose_kernels);
}

static void try_call(void *user, yk_kernel kernel, const void *args, yk_kernel_choice choice)
{
    static const char *const kinds[] = {
        [YK_FASTEST] = "", [YK_UNFUSED] = "unfused ", [YK_PLAINEST] = "plain "};
    survey *s = user;
    const char *failure = s->tester.device->failure;
    if (*failure || !has_kernel(s->tester.backend, kernel, choice))
        return;
    yk_trial trial;
    const bool passes = yk_try_kernel(&s->tester, kernel, args, choice, &trial);
    tally *own = &s->tallies[kernel];
    own->cases++;
    own->error = fmax(own->error, trial.error);
    if (passes || (own->mismatches++ >= MOST_LISTED_FOR_A_KERNEL && !*failure))
        return;
    fprintf(s->report, "  WRONG: %s%s (%s) %s%s", kinds[choice], yk_kernel_name(kernel),
            trial.features, *failure ? "ended the test: " : "", *failure ? failure : trial.finding);
    if (choice == YK_FASTEST && !*failure)
        fprintf(s->report, yk_step_down(&s->tester, kernel, args) == YK_FASTEST
                               ? "; a run would stop"
                               : "; a run would step down to plainer kernels");
    fprintf(s->report, "\n");
}

static bool report_tallies(const survey *s, double seconds)
{
    int cases = 0, mismatches = 0;
    fprintf(s->report, "  %-21s %5s %5s  %s\n", "kernel", "cases", "wrong", "error / tolerance");
    for (yk_kernel kernel = 0; kernel < YK_KERNEL_COUNT; kernel++) {
        const tally *own = &s->tallies[kernel];
        if (own->cases)
            fprintf(s->report, "  %-21s %5d %5d  %.2f\n", yk_kernel_name(kernel), own->cases,
                    own->mismatches, own->error);
        cases += own->cases;
        mismatches += own->mismatches;
    }
    const bool passes = mismatches == 0 && !*s->tester.device->failure;
    fprintf(s->report, "  self-test %s: %d of %d cases match the CPU%s (%.1f s)\n",
            passes ? "passed" : "FAILED", cases - mismatches, cases,
            s->tester.device->is_host ? "'s portable code" : "", seconds);
    return passes;
}

bool yk_survey_device(yk_device *device, FILE *report)
{
    survey s = {.report = report};
    const double start = yk_seconds();
    bool passes = false;
    if (yk_tester_open(&s.tester, device) == YOKE_OK) {
        for (yk_dtype dtype = YK_F32; dtype <= YK_F16; dtype++)
            if (device->can_store[dtype])
                yk_visit_typical_calls(dtype, try_call, &s);
        passes = report_tallies(&s, yk_seconds() - start);
    } else {
        fprintf(report, "  self-test FAILED to start: %s\n", yoke_error_last());
    }
    yk_tester_close(&s.tester);
    return passes;
}
