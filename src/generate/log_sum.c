/* A beam search takes this sum over the vocabulary once or twice for each beam and token, so it is
 * written for the vectors of four floats that every CPU has. */
#include "generate/log_sum.h"

#include <math.h>
#include <string.h>

#include "base/memory.h"

enum { LANES = 4, BLOCK = 256 };

/* A score this far below the largest adds nothing to the sum, even in a large vocabulary. */
#define NEGLIGIBLE (-60.0f)

typedef float floats __attribute__((vector_size(LANES * sizeof(float))));
typedef int32_t masks __attribute__((vector_size(LANES * sizeof(float))));
typedef uint32_t words __attribute__((vector_size(LANES * sizeof(float))));

static inline floats all_lanes(float x)
{
    return (floats){x, x, x, x};
}

/* b where a is NaN. */
static inline floats larger(floats a, floats b)
{
    const masks is_larger = a > b;
    return (floats)((is_larger & (masks)a) | (~is_larger & (masks)b));
}

/* Lanes past the end hold -infinity. */
static inline floats load(const float *scores, int32_t first, int32_t count)
{
    floats lanes = all_lanes(-INFINITY);
    if (first + LANES <= count)
        memcpy(&lanes, scores + first, sizeof lanes);
    else
        for (int32_t i = first; i < count; i++)
            lanes[i - first] = scores[i];
    return lanes;
}

/* e^x = 2^n e^r, with a whole n, and a Taylor series for the small r. x is at most 0. */
static inline floats exponential(floats x)
{
    const float round_to_integer = 0x1.8p23f, ln2_high = 0.693359375f, ln2_low = -2.12194440e-4f;
    x = larger(x, all_lanes(NEGLIGIBLE));
    const floats shifted = x * (float)M_LOG2E + round_to_integer, n = shifted - round_to_integer;
    const floats r = x - n * ln2_high - n * ln2_low;
    floats series = ((r * (1.0f / 720) + 1.0f / 120) * r + 1.0f / 24) * r + 1.0f / 6;
    series = ((series * r + 0.5f) * r + 1.0f) * r + 1.0f;
    return series * (floats)(((words)shifted + 127) << 23);
}

float yk_log_of_sum(const float *scores, int32_t count)
{
    floats most = all_lanes(-INFINITY);
    for (int32_t i = 0; i < count; i += LANES)
        most = larger(load(scores, i, count), most);
    const float largest = YK_MAX(YK_MAX(most[0], most[1]), YK_MAX(most[2], most[3]));
    double sum = 0;
    for (int32_t first = 0; first < count; first += BLOCK) {
        floats part = {0};
        for (int32_t i = first; i < YK_MIN(first + BLOCK, count); i += LANES)
            part += exponential(load(scores, i, count) - largest);
        sum += (double)part[0] + part[1] + part[2] + part[3];
    }
    return largest + (float)log(sum);
}
