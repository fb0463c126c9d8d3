/* A model's answer for each row. docs/tasks.md gives the JSON of each task. */
#ifndef YOKE_PREDICT_H
#define YOKE_PREDICT_H

#include "yoke/dataset.h"

/** `json` is one object on one line. Return YOKE_OK, or a negative code that becomes the result. */
typedef int (*yoke_prediction_handler)(size_t row, const char *json, void *user);

/**
 * Hand each row's prediction to `handler`, in order.
 *
 * @param tokenizer Turns tokens into text. May be NULL.
 * @param data From yoke_dataset_read_inputs(), or rows of your own. Where a model predicts at
 * tokens, it does so at those that have a label, or at all in a row without labels.
 * @param options Read for the generation options and the size of a micro-batch. NULL means the
 * defaults.
 */
YOKE_API int yoke_predict(const yoke_model *model, const yoke_tokenizer *tokenizer,
                          const yoke_dataset *data, const yoke_options *options,
                          yoke_prediction_handler handler, void *user);

#endif
