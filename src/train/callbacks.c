#include "train/callbacks.h"

int yk_callbacks_add(yk_callbacks *callbacks, yk_callback callback)
{
    int status = yk_list_push(callbacks, callback);
    if (status && callback.release)
        callback.release(callback.user);
    return status;
}

int yk_callbacks_call(const yk_callbacks *callbacks, yoke_trainer *trainer, yoke_event event)
{
    for (size_t i = 0; i < callbacks->count; i++) {
        const yk_callback callback = callbacks->items[i]; /* it may add another */
        yk_error_set("a callback stopped the run");
        int status = callback.function(trainer, event, callback.user);
        if (status < 0)
            return status;
    }
    return YOKE_OK;
}

void yk_callbacks_release(yk_callbacks *callbacks)
{
    for (size_t i = 0; i < callbacks->count; i++)
        if (callbacks->items[i].release)
            callbacks->items[i].release(callbacks->items[i].user);
    free(callbacks->items);
    *callbacks = (yk_callbacks){0};
}

int yk_agree_on_control(yk_rank *rank, yoke_trainer_control *control, bool *is_interrupted)
{
    bool *flags[] = {
        is_interrupted,           &control->should_training_stop, &control->should_epoch_stop,
        &control->should_save,    &control->should_evaluate,      &control->should_log,
        &control->waits_for_saves};
    double values[YK_COUNT(flags)];
    for (size_t i = 0; i < YK_COUNT(flags); i++)
        values[i] = *flags[i];
    YK_TRY(yk_max_over_ranks(rank, "between steps", values, YK_COUNT(flags)));
    for (size_t i = 0; i < YK_COUNT(flags); i++)
        *flags[i] = values[i] > 0;
    return YOKE_OK;
}
