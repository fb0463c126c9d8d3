/* --dump_order: the file of a plan's draws. */
#ifndef YK_TRAIN_DUMP_ORDER_H
#define YK_TRAIN_DUMP_ORDER_H

#include "data/order.h"
#include "weights/model.h"

/* Never replaces an input of the run, nor without --overwrite_output_dir a file that yoke did not
 * write. Only rank 0 calls it. */
int yk_dump_order(yk_order *order, int64_t steps, const yoke_model *model,
                  const yoke_options *options);

#endif
