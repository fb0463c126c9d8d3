/* What --class_weights and --positive_label mean for a classifier. */
#ifndef YK_TRAIN_CLASSES_H
#define YK_TRAIN_CLASSES_H

#include "train/trainer.h"

/* Sets the trainer's class weights and its positive class. "balanced" counts the labels of `data`
 * if it `trains`, or if nothing has been counted yet. `data` is NULL for rows that come a step at a
 * time. */
int yk_settle_classes(yoke_trainer *trainer, const yoke_dataset *data, bool trains);

/* What a row that has been checked, and has `targets` labels, adds to the loss's denominator. */
double yk_weight_of_labels(const yoke_trainer *trainer, yk_row row, int64_t targets);

#endif
