/* Which rows each step has. They follow from the seed and the epoch alone. */
#ifndef YK_TRAIN_ORDER_H
#define YK_TRAIN_ORDER_H

#include "base/store.h"
#include "train/schedule.h"

typedef struct {
    const yoke_options *options;
    const yk_schedule *schedule;
    YK_LIST(size_t) rows;
    yk_store store;
    int64_t epoch; /* that `rows` are in the order of, or -1 */
} yk_order;

int yk_order_open(yk_order *order, const yoke_options *options, const yk_schedule *schedule,
                  size_t rows);
void yk_order_close(yk_order *order);

/* The rows of the step that starts at `place` in an epoch. Valid until the next call. */
const size_t *yk_order_rows(yk_order *order, int64_t epoch, int64_t place, size_t *count);

/* The same for a step, from 0, of a run that cuts no epoch short. */
const size_t *yk_order_step(yk_order *order, int64_t step, size_t *count);

#endif
