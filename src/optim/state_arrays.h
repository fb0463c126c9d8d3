/* Copies single arrays of an allocated optimizer's state to and from the host. */
#ifndef YK_OPTIM_STATE_ARRAYS_H
#define YK_OPTIM_STATE_ARRAYS_H

#include "optim/optimizer.h"

/* include/yoke/optimizer_state.h states them. */
int yk_optimizer_read_array(const yk_optimizer *optimizer, const char *name, size_t count,
                            float *values);
int yk_optimizer_write_array(const yk_optimizer *optimizer, const char *name, size_t count,
                             const float *values);
void yk_optimizer_get_updates(const yk_optimizer *optimizer, int64_t *updates);

#endif
