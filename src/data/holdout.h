/* Validation rows, taken out of the training data. */
#ifndef YK_DATA_HOLDOUT_H
#define YK_DATA_HOLDOUT_H

#include "data/dataset.h"

/* Moves --validation_split_percentage of the rows into a new dataset, which the caller releases
 * even after a failure. */
int yk_hold_out(yoke_dataset *train, yoke_dataset **validation, const yoke_options *options);

#endif
