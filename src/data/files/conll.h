/* A CoNLL file as records: a word and its tags on each line, and a blank line after a sentence. */
#ifndef YK_DATA_FILES_CONLL_H
#define YK_DATA_FILES_CONLL_H

#include "base/json.h"
#include "data/files/window.h"

enum { YK_MOST_CONLL_COLUMNS = 32 };

/* What a file's first lines show. */
typedef struct {
    size_t width;
    bool has_tabs;    /* between its columns, and not spaces */
    bool has_header;  /* such as "word tag", which is yet to be skipped */
    bool is_numbered; /* its first column counts the words */
    char keys[YK_MOST_CONLL_COLUMNS][12];

    bool is_evident;   /* it has IOB tags, as no other kind of file does */
    bool is_plausible; /* it could be CoNLL with other tags */
} yk_conll;

void yk_conll_examine(yk_conll *conll, yk_text start);

/* `*record` has a list for each column, and is NULL at the end. Release it even after a failure. */
int yk_conll_next(yk_conll *conll, yk_window *window, json_t **record, size_t *line);

#endif
