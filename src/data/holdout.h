/* Validation rows, taken out of the training data. */
#ifndef YK_DATA_HOLDOUT_H
#define YK_DATA_HOLDOUT_H

#include "data/dataset.h"
#include "data/files/items.h"

/* Moves --validation_split_percentage of the rows into a new dataset, which the caller releases
 * even after a failure. */
int yk_hold_out(yoke_dataset *train, yoke_dataset **validation, const yoke_options *options);

/* Fails if a folder or a pattern has swept that option's files in among the training files. `value`
 * may be NULL. */
int yk_check_apart(const yk_paths *train, const char *option, const char *value);

/* Fails if the one folder or archive that has been read holds a training set and a test set. */
int yk_check_one_split(const yk_items *items);

#endif
