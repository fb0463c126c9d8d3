/* A CSV or TSV file as records. Every cell is text, but for a list where a task takes one. */
#ifndef YK_DATA_FILES_TABLE_H
#define YK_DATA_FILES_TABLE_H

#include "data/files/header.h"
#include "data/files/lists.h"
#include "data/files/window.h"

typedef struct {
    char *key; /* NULL if the column has no name of its own */
    yk_cell_kind kind;
} yk_column;

/* All zeros is a closed one. */
typedef struct {
    const yoke_options *options;
    yk_dialect dialect;
    YK_LIST(yk_column) columns; /* up to the last that has a name */
    yk_cells header, row;
    bool has_repeated_header;
} yk_table;

int yk_table_open(yk_table *table, yk_window *window, yk_table_header header,
                  const yoke_options *options);
void yk_table_close(yk_table *table);

/* Adds each column's name in its own case, under its key, unless that is there. */
int yk_table_note_spellings(const yk_table *table, json_t *spellings);

/* `*record` is NULL at the end. */
int yk_table_next(yk_table *table, yk_window *window, json_t **record, size_t *line);

#endif
