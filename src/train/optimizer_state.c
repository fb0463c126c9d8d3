/* The public calls that copy the optimizer's state. */
#include "yoke/optimizer_state.h"

#include "optim/state_arrays.h"
#include "train/trainer.h"

int yoke_optimizer_read_array(yoke_trainer *trainer, const char *name, size_t count, float *values)
{
    YK_TRY(yk_stepper_allocate(trainer->stepper));
    return yk_optimizer_read_array(yk_stepper_optimizer(trainer->stepper), name, count, values);
}

int yoke_optimizer_write_array(yoke_trainer *trainer, const char *name, size_t count,
                               const float *values)
{
    YK_TRY(yk_stepper_allocate(trainer->stepper));
    return yk_optimizer_write_array(yk_stepper_optimizer(trainer->stepper), name, count, values);
}

void yoke_optimizer_get_updates(const yoke_trainer *trainer, int64_t *updates)
{
    yk_optimizer_get_updates(yk_stepper_optimizer(trainer->stepper), updates);
}

int yoke_optimizer_set_updates(yoke_trainer *trainer, const int64_t *updates)
{
    return yk_stepper_set_updates(trainer->stepper, updates);
}
