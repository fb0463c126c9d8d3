/* What this machine offers. */
#ifndef YOKE_ENVIRONMENT_H
#define YOKE_ENVIRONMENT_H

#include "yoke/common.h"

/**
 * Describe each device and back end, and why any is unavailable, in lines meant for people.
 *
 * @param[out] text Release with yoke_free().
 */
YOKE_API int yoke_environment_describe(char **text);

/** How many GPUs are visible. Warns if there are none, though the machine has some. */
YOKE_API int yoke_gpu_count(void);

#endif
