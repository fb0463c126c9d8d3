/* Finds a table's separator and its header, which may lie below a title. */
#ifndef YK_DATA_FILES_HEADER_H
#define YK_DATA_FILES_HEADER_H

#include "data/files/cells.h"
#include "options/options.h"

typedef struct {
    yk_dialect dialect;
    size_t offset; /* of the header's row */
    size_t known;  /* how many of its names the options or the tasks have */
} yk_table_header;

/* `start` is the file's first bytes. `usual` is the separator that wins a tie. */
int yk_header_find(yk_text start, char usual, const yoke_options *options, yk_table_header *header);

/* The column's key in a record: a known name in any case is spelled as it is known, and any other
 * in lower case. Release it with free(). */
int yk_column_key(yk_text name, const yoke_options *options, char **key, bool *is_known);

/* Whether any option names a column other than "text", which plain text has too. */
bool yk_names_columns(const yoke_options *options);

#endif
