/* Which format a file is in. */
#ifndef YK_DATA_FILES_FORMATS_H
#define YK_DATA_FILES_FORMATS_H

#include "data/files/conll.h"
#include "data/files/header.h"

typedef struct {
    yk_file_kind kind;      /* never YK_UNNAMED or YK_COLUMNAR */
    yk_table_header header; /* of a table */
    yk_conll conll;
} yk_file_format;

/* By --file_format, else by the file's name, else by its start. */
int yk_choose_format(const yk_window *window, const yoke_options *options, yk_file_format *format);

/* Fails, and says what to do, if the name is that of a format that is not read, such as Parquet. */
int yk_refuse_by_name(const char *path);

#endif
