/* Gives a model its device and its precision, and names them in the log. */
#ifndef YK_LOAD_DEVICE_H
#define YK_LOAD_DEVICE_H

#include "weights/model.h"

/* Every rank calls it. It fails if the ranks' devices or precisions do not go together. */
int yk_model_open_device(yoke_model *model, const yoke_options *options);

#endif
