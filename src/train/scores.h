/* Brings a micro-batch's logits from the device to the scores of an evaluation. */
#ifndef YK_TRAIN_SCORES_H
#define YK_TRAIN_SCORES_H

#include "runtime/executor.h"

/* Adds the micro-batch that the executor has just run. */
int yk_scores_add_micro_batch(yk_scores *scores, const yk_executor *executor,
                              const yk_tensor *logits);

#endif
