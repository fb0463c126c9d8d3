/* A page of runs' curves. */
#ifndef YOKE_REPORT_H
#define YOKE_REPORT_H

#include "yoke/common.h"

/**
 * Draw the logs of one run or several as one HTML page that needs no other file and runs no script.
 *
 * @param folders Each is an output folder or a checkpoint. Of a run that has not ended, the newest
 *        checkpoint's log is drawn.
 * @param[out] html Release with yoke_free().
 */
YOKE_API int yoke_report_page(const char *const *folders, size_t count, char **html);

/** @param[out] json A JSON string: the metric's name as MLflow takes it. Release with yoke_free().
 */
YOKE_API int yoke_report_mlflow_name(const char *name, char **json);

#endif
