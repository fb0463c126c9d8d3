#include "step/torch_import.h"

#include "hub/torch_state.h"
#include "optim/torch_optimizer.h"
#include "step/private.h"
#include "weights/torch_restore.h"

#define SCALER "scaler.pt"

typedef struct {
    double scale, steps;
} loss_scaling;

static int read_scaler(const char *folder, loss_scaling *scaling)
{
    YK_AUTO_TORCH_STATE(saved);
    YK_TRY(yk_torch_state_open(&saved, folder, SCALER));
    if (json_is_object(saved.root) && !json_object_size(saved.root))
        return YOKE_OK; /* it was disabled */
    YK_TRY(yk_torch_state_number(&saved, json_object_get(saved.root, "scale"), &scaling->scale));
    YK_TRY(yk_torch_state_number(&saved, json_object_get(saved.root, "_growth_tracker"),
                                 &scaling->steps));
    if (scaling->scale > 0 && scaling->scale < 0x1p127 && scaling->steps >= 0 &&
        scaling->steps < 0x1p53)
        return YOKE_OK;
    return yk_fail(YOKE_EINVALID, SCALER " has no valid loss scale; delete it to find a new one");
}

int yk_stepper_import(yk_stepper *stepper, const yk_torch_source *source)
{
    const char *folder = source->folder;
    yk_optimizer *optimizer = &stepper->optimizer;
    loss_scaling scaling = {.scale = stepper->loss_scale};
    YK_TRY(yk_stepper_allocate(stepper));
    YK_TRY(yk_stepper_discard(stepper));
    if (stepper->model->params.dtype == YK_F16 && yk_folder_has(folder, SCALER))
        YK_TRY(read_scaler(folder, &scaling));
    YK_TRY(yk_model_restore_torch(stepper->model, folder, true));
    if (yk_torch_optimizer_file(folder))
        YK_TRY(yk_optimizer_restore_torch(optimizer, folder, source->parameter_groups,
                                          YK_MAX(source->steps - source->skipped_steps, 1)));
    YK_TRY(yk_model_restore_torch(stepper->model, folder, false));

    stepper->loss_scale = scaling.scale;
    stepper->steps_at_this_scale = (int64_t)scaling.steps;
    stepper->counts.steps = source->steps < 0 ? optimizer->updates : source->steps;
    stepper->counts.skipped_steps = source->skipped_steps;
    stepper->counts.tokens = source->tokens;
    return YOKE_OK;
}
