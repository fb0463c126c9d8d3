/* The cells of a table's row, and what their text means. */
#ifndef YK_DATA_FILES_CELLS_H
#define YK_DATA_FILES_CELLS_H

#include "tokenizer/tokenizer.h"

enum { YK_MOST_COLUMNS = 100000 };

/* Some tab-separated files know nothing of quoting. */
typedef enum { YK_QUOTES_UNKNOWN, YK_QUOTES_ARE_TEXT, YK_QUOTES_ENCLOSE } yk_quoting;

typedef struct {
    char separator; /* '\n' for one column */
    size_t width;   /* of the header, or 0 until that is known */
    yk_quoting quoting;
} yk_dialect;

/* All zeros is an empty one. */
typedef struct {
    yk_bytes bytes;
    YK_LIST(size_t) ends;
    size_t size;         /* that the row takes in the file; 0 if it may go on past the text */
    const char *problem; /* or NULL */
    yk_quoting quoting;  /* the dialect's, or else what this row shows */
} yk_cells;

/* Splits the first row of `text`, which ends the file if `is_last`. */
int yk_cells_split(yk_cells *cells, yk_text text, bool is_last, yk_dialect dialect);
yk_text yk_cell(const yk_cells *cells, size_t column);
void yk_cells_release(yk_cells *cells);

/* Without white space at its ends, as Python's isspace() has it, or a stray BOM. */
yk_text yk_trim(yk_text text);

static inline bool yk_is_blank(yk_text text)
{
    return yk_trim(text).size == 0;
}

typedef enum {
    YK_NOT_A_NUMBER,
    YK_WHOLE_NUMBER,
    YK_WITH_POINT,
    YK_WITH_COMMA,
    YK_AMBIGUOUS
} yk_notation;

#define YK_AMBIGUITY "may have a decimal comma or a separator of thousands; write 1.234 or 1234"

/* A number as a person or a spreadsheet writes it. "007" is words. "1,234" is ambiguous, and is
 * read with a decimal comma. */
yk_notation yk_cell_number(yk_text cell, double *value);

#endif
