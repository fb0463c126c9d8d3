/* A trainer's callbacks, and the flags by which they steer the loop. */
#ifndef YK_TRAIN_CALLBACKS_H
#define YK_TRAIN_CALLBACKS_H

#include "comm/rank.h"
#include "yoke/trainer.h"

typedef struct {
    yoke_callback function;
    void *user;
    void (*release)(void *user);
} yk_callback;

/* All zeros has none. */
typedef YK_LIST(yk_callback) yk_callbacks;

/* A callback that cannot be added is released. */
int yk_callbacks_add(yk_callbacks *callbacks, yk_callback callback);
int yk_callbacks_call(const yk_callbacks *callbacks, yoke_trainer *trainer, yoke_event event);
void yk_callbacks_release(yk_callbacks *callbacks);

/* Sets on every rank each flag that a callback or a signal has set on any. */
int yk_agree_on_control(yk_rank *rank, yoke_trainer_control *control, bool *is_interrupted);

#endif
