/* A classifier's labels. What they mean is known only once all are seen, so rows first hold the
 * numbers of distinct values. */
#ifndef YK_DATA_LABELS_H
#define YK_DATA_LABELS_H

#include "data/files/cells.h"
#include "data/task.h"

typedef struct {
    json_t *value; /* a string or a number */
    json_t *cell;  /* its text, if it comes from a table */
    yk_notation notation;
    yk_location location; /* where it is first seen */
    int32_t class;
} yk_seen_label;

/* All zeros is an empty one. */
typedef struct {
    YK_LIST(yk_seen_label) seen;
    json_t *numbers; /* a key for each value, to its place in `seen` */
    size_t rows;     /* that have a label */
    bool has_names, has_lists, has_reals, has_fractions;
    size_t width;            /* of the first list */
    yk_location other_width; /* where one first has another */
} yk_label_map;

/* Turns the example's `label` into its `labels`. The message does not name the line. */
int yk_labels_note(yk_label_map *map, yk_label_layout layout, yk_example *example,
                   yk_location location);

int yk_fail_at_label(const yk_seen_label *label, const char *problem);

/* NULL if every label is a number in that range, and if asked a whole one. */
const yk_seen_label *yk_first_label_outside(const yk_label_map *map, double least, double most,
                                            bool whole);

/* The labels that the model, or the training data, has already. `names` may be NULL. */
typedef struct {
    json_t *names;
    yk_loss loss;
    bool may_change;
} yk_known_labels;

/* A table's labels are numbers if all look like numbers, and else all are names. */
int yk_labels_settle_cells(yk_label_map *map, yoke_dataset *rows);

/* Settles the kind of problem and the names, and gives the rows their final labels. */
int yk_labels_resolve(yk_label_map *map, const yk_reading *reading, yk_known_labels known,
                      yoke_dataset *rows);

void yk_labels_release(yk_label_map *map);

#endif
