/* What the trackers in report/ need of a trainer beyond its public API. */
#ifndef YK_TRAIN_TRACKING_H
#define YK_TRAIN_TRACKING_H

#include "yoke/trainer.h"

/* Only that rank reports. */
bool yk_trainer_is_rank_0(const yoke_trainer *trainer);

/* Until it has them, the loop refuses --report_to. */
bool yk_trainer_has_trackers(const yoke_trainer *trainer);
void yk_trainer_note_trackers(yoke_trainer *trainer);

#endif
