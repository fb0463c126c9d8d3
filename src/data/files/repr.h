/* Reads a list or a dict as Python and NumPy print it, which is how pandas and `datasets` write one
 * into a table's cell. Nothing is evaluated. */
#ifndef YK_DATA_FILES_REPR_H
#define YK_DATA_FILES_REPR_H

#include "base/json.h"
#include "tokenizer/tokenizer.h"

typedef enum {
    YK_REPR_WHOLE,
    YK_REPR_ELIDED,   /* "..." stands for some of its items */
    YK_REPR_FOLLOWED, /* by more text */
    YK_REPR_UNCLOSED,
    YK_REPR_BROKEN
} yk_repr_outcome;

/* `*value` is as much as could be read; release it even after a failure, which is always a lack of
 * memory. nan and inf become null. */
int yk_repr_parse(yk_text text, json_t **value, yk_repr_outcome *outcome);

#endif
