#ifndef YK_GENERATE_LOG_SUM_H
#define YK_GENERATE_LOG_SUM_H

#include <stdint.h>

/* The log of the sum of the scores' exponentials, which a log-softmax subtracts. */
float yk_log_of_sum(const float *scores, int32_t count);

#endif
