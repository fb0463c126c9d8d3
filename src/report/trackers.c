#include "report/trackers.h"

#include "base/log.h"
#include "base/system.h"
#include "hub/names.h"
#include "options/options.h"
#include "train/tracking.h"

enum { TENSORBOARD = 1, MLFLOW = 2, WANDB = 4 };

static int choose(const yoke_options *options, unsigned *chosen)
{
    json_auto_t *names = NULL;
    YK_TRY(yk_option_items("report_to", options->report_to, &names));
    for (size_t i = 0; i < json_array_size(names); i++) {
        const char *name = json_string_value(json_array_get(names, i));
        if (!strcmp(name, "all"))
            *chosen |= TENSORBOARD | (yk_getenv("MLFLOW_TRACKING_URI") ? MLFLOW : 0);
        else if (!strcmp(name, "tensorboard") || !strcmp(name, "wandb"))
            *chosen |= TENSORBOARD | (!strcmp(name, "wandb") ? WANDB : 0);
        else if (!strcmp(name, "mlflow"))
            *chosen |= MLFLOW;
        else if (strcmp(name, "none") != 0 || json_array_size(names) > 1)
            return yk_fail(YOKE_EUNSUPPORTED,
                           "--report_to cannot have '%s'; give any of tensorboard, mlflow and "
                           "wandb, or all, or none alone",
                           yk_printable(name).text);
    }
    return YOKE_OK;
}

int yoke_trainer_add_trackers(yoke_trainer *trainer)
{
    unsigned chosen = 0;
    if (yk_trainer_has_trackers(trainer))
        return YOKE_OK;
    YK_TRY(choose(yoke_trainer_get_options(trainer), &chosen));
    if (!yk_trainer_is_rank_0(trainer)) {
        yk_trainer_note_trackers(trainer);
        return YOKE_OK;
    }
    if (yoke_trainer_get_options(trainer)->logging_dir && !(chosen & TENSORBOARD))
        yk_log_warning("--logging_dir has no effect without --report_to tensorboard or wandb");
    if (chosen & MLFLOW)
        YK_TRY(yk_add_mlflow(trainer));
    if (chosen & TENSORBOARD)
        YK_TRY(yk_add_tensorboard(trainer, chosen & WANDB));
    yk_trainer_note_trackers(trainer);
    return YOKE_OK;
}
