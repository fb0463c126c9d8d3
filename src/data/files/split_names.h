/* Files and folders that are named as a data set's splits, and the checks that keep those apart. */
#ifndef YK_DATA_FILES_SPLIT_NAMES_H
#define YK_DATA_FILES_SPLIT_NAMES_H

#include "data/files/items.h"

typedef enum { YK_NO_SPLIT, YK_TRAINING_SPLIT, YK_HELD_OUT_SPLIT } yk_split;

/* Which split a name such as "train" or "dev" stands for. */
yk_split yk_split_named(yk_text name);

/* Fails if a folder or a pattern has swept that option's files in among the training files. `value`
 * may be NULL. */
int yk_check_apart(const yk_paths *train, const char *option, const char *value);

/* Fails if the one folder or archive that has been read holds a training set and a test set. */
int yk_check_one_split(const yk_items *items);

#endif
