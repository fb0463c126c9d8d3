/* Turns the texts and ids of a file into rows, in order. Texts wait until there are enough of them
 * to tokenize on all threads. Errors name the file and the line. */
#ifndef YK_DATA_ROW_MAKER_H
#define YK_DATA_ROW_MAKER_H

#include "data/task.h"

typedef enum {
    YK_JOIN_TEXTS,   /* into blocks */
    YK_TEXT_PER_ROW, /* a long one goes on in further rows */
    YK_LINE_PER_ROW, /* for clm with EOS; a long one is cut short, and a blank one left out */
} yk_row_style;

typedef struct {
    size_t end;
    yk_location location;
    yk_weight weight;
} yk_waiting_text;

/* Set the first group of fields and zero the rest. */
typedef struct {
    yoke_dataset *rows;
    const yk_reading *reading;
    yk_row_style style;

    yk_bytes waiting_bytes;
    YK_LIST(yk_waiting_text) waiting;
    bool last_row_is_open;               /* the next text continues it */
    size_t opening_count, closing_count; /* special tokens around each text */
    size_t long_texts;
    yk_location first_long;
} yk_row_maker;

/* The text is copied. */
int yk_row_maker_add_text(yk_row_maker *maker, yk_text text, yk_location location,
                          yk_weight weight);

int yk_row_maker_add_row(yk_row_maker *maker, yk_row row, yk_location location);

/* If `status` is YOKE_OK, makes the last rows and says what was too long. Frees the maker's own
 * memory, and returns the first failure. */
int yk_row_maker_finish(yk_row_maker *maker, int status);

#endif
