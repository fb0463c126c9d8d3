/* yoke_save: new files wait in a hidden folder until all of them are whole. */
#ifndef YK_HUB_STAGING_H
#define YK_HUB_STAGING_H

#include "options/options.h"
#include "yoke/saving.h"

/* yoke_save_begin() for a run's result, which outdates all of the earlier run's. Only with
 * `overwrite_output_dir` does it replace files that are not yoke's. */
int yk_save_begin_run(yoke_save **out, const char *folder, const yoke_options *options);

#endif
