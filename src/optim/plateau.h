/* The schedules that follow a metric: PyTorch's ReduceLROnPlateau, and the GreedyLR of
 * `transformers`, which also raises the rate. include/yoke/steps.h has their functions. */
#ifndef YK_OPTIM_PLATEAU_H
#define YK_OPTIM_PLATEAU_H

#include "options/options.h"
#include "yoke/steps.h"

/* Whether --lr_scheduler_type is one of them. */
bool yk_follows_metric(const yoke_options *options);

/* Whether it takes a larger metric for a gain. */
bool yk_plateau_seeks_max(const yoke_plateau *plateau);

/* The metrics so far, from which all of its state follows. NULL if memory ran out. */
json_t *yk_plateau_metrics(const yoke_plateau *plateau);

#endif
