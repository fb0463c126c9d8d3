/* A file's columns, and what its first records show each of them to hold. */
#ifndef YK_DATA_COLUMNS_H
#define YK_DATA_COLUMNS_H

#include "base/name_list.h"
#include "data/source.h"

typedef enum {
    YK_HOLDS_NOTHING,
    YK_HOLDS_IDENTIFIERS, /* row numbers, keys, dates, addresses */
    YK_HOLDS_NUMBERS,
    YK_HOLDS_CLASSES, /* a few short values, again and again */
    YK_HOLDS_TEXT,
    YK_HOLDS_WORDS, /* a list of strings. From here on, all are lists or objects */
    YK_HOLDS_MESSAGES,
    YK_HOLDS_OTHER,
} yk_content;

typedef struct {
    char *name; /* "translation.en" for a key within an object */
    yk_content content;
    bool is_nested;
    bool is_string; /* as every cell of a table is */
    bool is_numeric;
    bool is_constant; /* a text that is the same in every record */
    bool varies;      /* or may do so after the sample */
    bool is_short;    /* enough for a class's name */
    bool is_prose;    /* most values are more than a word or two */
} yk_column_profile;

/* In the file's order. All zeros is an empty one. */
typedef YK_LIST(yk_column_profile) yk_columns;

/* Plain text has the one column "text". Release them even after a failure. */
int yk_columns_profile(const yk_source *source, yk_columns *columns);
void yk_columns_release(yk_columns *columns);

/* The column with the earliest of the names, which lie between bars, or NULL. */
const yk_column_profile *yk_column_among(const yk_columns *columns, const char *names);

/* The column of that name, in that case if there is one; NULL if there is none, or no name. */
const yk_column_profile *yk_column_named(const yk_columns *columns, const char *name);

#endif
