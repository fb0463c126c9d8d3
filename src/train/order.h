/* Which rows each step has, and which replica takes each. Every rank works out the same. */
#ifndef YK_TRAIN_ORDER_H
#define YK_TRAIN_ORDER_H

#include "train/sampler.h"
#include "train/schedule.h"
#include "weights/model.h"

typedef struct {
    int64_t tokens;
    size_t place;
} yk_sized_draw;

typedef struct {
    const yoke_model *model;
    const yk_schedule *schedule;
    yk_sampler sampler;
    YK_LIST(size_t) rows;
    YK_LIST(uint16_t) owners; /* of each row; empty unless shards are exclusive */
    yk_store row_store, owner_store;
    int64_t epoch; /* that `rows` are in the order of, or -1 */

    int32_t *takers;       /* for each draw of a step */
    yk_sized_draw *sorted; /* the same */
    double *loads;         /* for each replica */
} yk_order;

/* Close it even on failure. */
int yk_order_open(yk_order *order, const yoke_model *model, const yoke_options *options,
                  const yk_schedule *schedule, const yoke_dataset *data);
void yk_order_close(yk_order *order);

/* Valid until the next call. */
typedef struct {
    const size_t *rows;
    const int32_t *replicas;
    size_t count;
} yk_draws;

/* Those of the step that starts at `place` in an epoch. */
yk_draws yk_order_draws(yk_order *order, int64_t epoch, int64_t place);

/* The same for a step, from 0, of a run that cuts no epoch short. */
yk_draws yk_order_step(yk_order *order, int64_t step);

#endif
