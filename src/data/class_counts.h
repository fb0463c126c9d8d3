/* How many of a dataset's rows, or of their words, have each class. They are counted once, when
 * the file is read, and the counts then follow the rows that are dropped. */
#ifndef YK_DATA_CLASS_COUNTS_H
#define YK_DATA_CLASS_COUNTS_H

#include "data/dataset.h"

/* Fills `class_counts`, if the dataset is a classifier's. */
int yk_keep_class_counts(yoke_dataset *dataset);

/* Takes a row that is about to be dropped out of those. */
void yk_uncount_row(yoke_dataset *dataset, size_t row);

#endif
