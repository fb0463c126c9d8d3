/* A model's answer for each row, from yoke_trainer_predict(). docs/tasks.md gives the JSON of each
 * task. */
#ifndef YOKE_PREDICT_H
#define YOKE_PREDICT_H

#include "yoke/dataset.h"

/** `json` is one object on one line. Return YOKE_OK, or a negative code that becomes the result. */
typedef int (*yoke_prediction_handler)(size_t row, const char *json, void *user);

#endif
