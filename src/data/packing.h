/* --packing: a dataset's rows, grouped as TRL groups them. */
#ifndef YK_DATA_PACKING_H
#define YK_DATA_PACKING_H

#include "data/dataset.h"
#include "options/options.h"

/* Whether the options pack the training data, the validation data or both. */
bool yk_packs_any(const yoke_options *options);
bool yk_packs_validation(const yoke_options *options);

/* Finishes a dataset that was read under packing options: replaces its rows with packs, or if it is
 * not `is_packed`, cuts the rows that reading has left long. Any other dataset, or NULL, stays as
 * it is. */
int yk_finish_packing(yoke_dataset *rows, bool is_packed, const yoke_options *options);

#endif
