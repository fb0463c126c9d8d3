/* A page of runs' curves, and figures for the trackers. */
#ifndef YOKE_REPORT_H
#define YOKE_REPORT_H

#include "yoke/trainer.h"

/**
 * Draw the logs of one run or several as one HTML page that needs no other file and runs no script.
 *
 * @param folders Each is an output folder or a checkpoint. Of a run that has not ended, the newest
 *        checkpoint's log is drawn.
 * @param[out] html Release with yoke_free().
 */
YOKE_API int yoke_report_page(const char *const *folders, size_t count, char **html);

/**
 * Send figures to the trackers that `report_to` names, before or after the training that
 * yoke_trainer_add_trackers() follows. A run that has finished stays finished.
 *
 * @param[in,out] run_id The state's `run_id`; or "", which gets a new one.
 */
YOKE_API int yoke_trackers_log(const yoke_options *options, char run_id[YOKE_RUN_ID_SIZE],
                               int64_t step, const yoke_metric *figures, size_t count);

/** @param[out] json A JSON string: the metric's name as MLflow takes it. Release with yoke_free().
 */
YOKE_API int yoke_report_mlflow_name(const char *name, char **json);

#endif
