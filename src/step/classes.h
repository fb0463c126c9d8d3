/* What --class_weights and --positive_label mean for a classifier. */
#ifndef YK_STEP_CLASSES_H
#define YK_STEP_CLASSES_H

#include "data/dataset.h"
#include "options/options.h"

/* Of two classes, the one whose F1 is reported. Leaves `*class` alone for any other model. */
int yk_positive_class(const yoke_config *config, const yoke_options *options, int32_t *class);

/* One weight for each class; release them with free(). "balanced" counts the labels of `data`,
 * which is NULL for rows that come a step at a time. */
int yk_class_weights_read(const yoke_config *config, const yoke_options *options,
                          const yoke_dataset *data, float **out);

/* What a row that has been checked, and has `terms` by yk_loss_terms(), adds to the loss's
 * denominator. With `class_weights`, which may be NULL, each label counts as its class weighs. */
double yk_weight_of_labels(const float *class_weights, yk_row row, int64_t terms);

#endif
