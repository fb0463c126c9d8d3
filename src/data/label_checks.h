/* Labels that may not be what their form says. Each check stops the run until --do_regression says
 * whether they are quantities or classes. */
#ifndef YK_DATA_LABEL_CHECKS_H
#define YK_DATA_LABEL_CHECKS_H

#include "data/labels.h"

/* `count` is of the distinct whole numbers. */
int yk_check_numeric_labels(const yk_label_map *map, const yk_reading *reading, size_t count);

/* "8,20" may be a decimal or two classes. */
int yk_check_comma_labels(const yk_label_map *map, const yk_reading *reading,
                          yk_known_labels known);

/* Names may be texts to write, several classes in one cell, or the tags of words. */
int yk_check_named_labels(const yk_label_map *map, const yk_reading *reading);

#endif
