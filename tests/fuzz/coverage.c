/* Lets GCC's code guide libFuzzer, so that one sanitized build serves the tests and the fuzzers.
 * GCC calls a function in each basic block, and libFuzzer reads counters from a named section. */
#include <stdint.h>

enum { COUNTER_BITS = 17 };

static uint8_t counters[1 << COUNTER_BITS] __attribute__((section("__libfuzzer_extra_counters")));

// NOLINTBEGIN(bugprone-reserved-identifier)
void __wrap___sanitizer_cov_trace_pc(void);
void __sanitizer_cov_trace_cmpf(float a, float b);
void __sanitizer_cov_trace_cmpd(double a, double b);

void __wrap___sanitizer_cov_trace_pc(void)
{
    /* A block's distance from the counters is the same in every run, so a seed repeats. */
    uint32_t block = (uint32_t)((uintptr_t)__builtin_return_address(0) - (uintptr_t)counters);
    counters[block * 2654435761U >> (32 - COUNTER_BITS)]++;
}

/* libFuzzer learns only from comparisons of integers. */
void __sanitizer_cov_trace_cmpf(float a, float b)
{
    (void)a, (void)b;
}

void __sanitizer_cov_trace_cmpd(double a, double b)
{
    (void)a, (void)b;
}
// NOLINTEND(bugprone-reserved-identifier)
