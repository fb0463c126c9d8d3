/* The banner's lines on what will be learnt: columns, labels, and the tokens that get a loss. */
#ifndef YK_DATA_SUMMARY_H
#define YK_DATA_SUMMARY_H

#include "data/dataset.h"

/* The dataset was read from a file. */
int yk_show_summary(const yoke_dataset *data);

/* `kind` is "training" or "validation". */
int yk_warn_of_one_class(const yoke_dataset *data, const char *kind);

#endif
