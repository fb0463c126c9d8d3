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

/** A run in the trackers, for a loop of your own. Its figures keep the names that you give them. */
typedef struct yoke_tracker yoke_tracker;

/**
 * @param[out] out The run, or NULL on failure. End it with yoke_tracker_free().
 * @param options Its `report_to`, `logging_dir` and `run_name` are read.
 * @param project MLflow's experiment, unless the environment names one. May be NULL.
 * @param settings A JSON object, which MLflow gets as the run's parameters.
 */
YOKE_API int yoke_tracker_new(yoke_tracker **out, const yoke_options *options, const char *project,
                              const char *settings);

/** The figures' names must last until the run ends. */
YOKE_API void yoke_tracker_log(yoke_tracker *tracker, int64_t step, const yoke_metric *figures,
                               size_t count);
YOKE_API void yoke_tracker_free(yoke_tracker *tracker);

/** @param[out] json A JSON string: the metric's name as MLflow takes it. Release with yoke_free().
 */
YOKE_API int yoke_report_mlflow_name(const char *name, char **json);

#endif
