/* Chooses how the ranks divide a model. docs/ranks.md gives the order and the reasons. */
#ifndef YK_PARALLEL_STRATEGY_H
#define YK_PARALLEL_STRATEGY_H

#include "weights/model.h"

/* Refuses options that contradict each other. */
int yk_strategy_check(const yk_rank *rank, const yoke_options *options);

/* Lays out the model's parameters, and opens its traffic. */
int yk_strategy_choose(yoke_model *model, const yoke_options *options);

#endif
