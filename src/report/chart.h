/* Line charts over steps, as inline SVG. Their looks come from the page's classes. */
#ifndef YK_REPORT_CHART_H
#define YK_REPORT_CHART_H

#include <stdio.h>

#include "base/json.h"
#include "checkpoint/folder.h"

enum { YK_COLOURS = 8 };

typedef struct {
    json_t *name;  /* a string */
    json_t *state; /* trainer_state.json */
    yk_steps checkpoints;
    int64_t best_step; /* or 0 */
} yk_shown_run;

/* Writes text so that it stays text, in an element or an attribute. */
void yk_write_escaped(FILE *out, const char *text);

/* A chart of the log's `line_key`, with `point_key` dashed and dotted. Either may be NULL. Writes
 * nothing if no run has a value of either. */
int yk_draw_chart(FILE *out, const yk_shown_run *runs, size_t count, const char *title,
                  const char *line_key, const char *point_key);

#endif
