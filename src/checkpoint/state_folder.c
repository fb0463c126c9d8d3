#include "checkpoint/state_folder.h"

#include "base/file.h"
#include "checkpoint/manifest.h"
#include "checkpoint/trainer_checkpoint.h"
#include "step/torch_import.h"
#include "weights/save.h"
#include "yoke/saving.h"

/* Other ranks than 0 take part with no folders. */
static int stage(const yoke_model *model, const yk_stepper *stepper, const json_t *record,
                 const char *staging, const char *folder)
{
    YK_TRY(yk_model_stage(model, staging, NULL, false));
    YK_TRY(yk_optimizer_save(yk_stepper_optimizer(stepper), NULL, staging));
    if (!staging)
        return YOKE_OK;
    YK_TRY(yk_json_write(staging, YK_RUN_RECORD, record));
    return yk_manifest_stage(staging, folder);
}

int yk_state_folder_save(const yoke_model *model, yk_stepper *stepper, const json_t *record,
                         const char *folder)
{
    YK_TRY(yk_stepper_allocate(stepper));
    if (model->rank->index == 0) {
        yoke_save *save;
        YK_TRY(yoke_save_begin(&save, folder, YOKE_SAVE_REPLACES));
        int status = stage(model, stepper, record, yoke_save_staging(save), folder);
        YK_TRY(yoke_save_finish(save, status));
    } else {
        YK_TRY(stage(model, stepper, record, NULL, NULL));
    }
    return yk_wait_for_all(model->rank, "waiting for the state to be saved");
}

static bool is_accelerates(const char *folder)
{
    return !yk_folder_has(folder, YK_MANIFEST) &&
           (yk_folder_has(folder, "optimizer.bin") || yk_folder_has(folder, "random_states_0.pkl"));
}

int yk_state_folder_load(yk_stepper *stepper, const char *folder, const json_t *parameter_groups,
                         json_t **record)
{
    YK_AUTO_FREE char *path = yk_path_join(folder, YK_RUN_RECORD);
    if (!path)
        return YOKE_ENOMEM;
    YK_TRY(yk_stepper_allocate(stepper));
    YK_TRY(yoke_save_recover(folder));
    if (is_accelerates(folder)) {
        const yk_torch_source source = {
            .folder = folder, .parameter_groups = parameter_groups, .steps = -1};
        YK_TRY(yk_refuse_shards(folder));
        return yk_stepper_import(stepper, &source);
    }
    YK_TRY(yk_manifest_check(folder));
    YK_TRY(yk_json_read(path, record));
    return yk_stepper_restore(stepper, folder, *record, true);
}
