/* Callbacks that send the log elsewhere. Once a run has started, their trouble is only a warning.
 */
#ifndef YK_REPORT_TRACKERS_H
#define YK_REPORT_TRACKERS_H

#include "yoke/trainer.h"

/* `for_wandb` also says how to upload the files. */
int yk_add_tensorboard(yoke_trainer *trainer, bool for_wandb);
int yk_add_mlflow(yoke_trainer *trainer);

/* Whether the state's `logs` are new at this event. */
static inline bool yk_brings_logs(yoke_event event)
{
    return event == YOKE_ON_LOG || event == YOKE_ON_EVALUATE || event == YOKE_ON_OWN_LOG ||
           event == YOKE_ON_TRAIN_END;
}

#endif
