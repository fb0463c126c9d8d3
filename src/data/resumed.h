/* A run that is resumed must make the rows that it made before, even on another day or under a
 * release with other defaults. Its checkpoint's settings say what they followed from. */
#ifndef YK_DATA_RESUMED_H
#define YK_DATA_RESUMED_H

#include "data/dataset.h"

/* Leaves `rules` as they are unless the options resume a checkpoint that can be read. What is wrong
 * with one is for the trainer to say. */
int yk_rules_of_resumed_run(const yoke_options *options, yk_data_rules *rules);

/* Adds them to a checkpoint's settings. */
int yk_record_rules(const yk_data_rules *rules, json_t *settings);

#endif
