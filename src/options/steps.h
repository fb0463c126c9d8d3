/* Options that count steps. */
#ifndef YK_OPTIONS_STEPS_H
#define YK_OPTIONS_STEPS_H

#include <math.h>
#include <stdint.h>

/* An option's value in steps: one below 1 is a share of the run. */
static inline int64_t yk_in_steps(double value, int64_t max_steps)
{
    return (int64_t)(value < 1 ? ceil(value * (double)max_steps) : value);
}

#endif
