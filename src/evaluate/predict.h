/* A model's answer for each row, in an executor of its own. */
#ifndef YK_EVALUATE_PREDICT_H
#define YK_EVALUATE_PREDICT_H

#include "yoke/predict.h"

/* yoke_trainer_predict() documents the arguments. `tokenizer` may be NULL. */
int yk_predict(const yoke_model *model, const yoke_tokenizer *tokenizer, const yoke_dataset *data,
               const yoke_options *options, yoke_prediction_handler handler, void *user);

#endif
