/* Reads Python's pickles as plain data. Nothing is imported or called: a global is only its name,
 * and a call only a record of what was asked for. */
#ifndef YK_HUB_PICKLE_H
#define YK_HUB_PICKLE_H

#include "base/memory.h"

typedef enum {
    YK_PICKLED_OTHER, /* none or a long integer, whose value nobody needs */
    YK_PICKLED_INTEGER,
    YK_PICKLED_REAL,
    YK_PICKLED_TEXT,
    YK_PICKLED_GLOBAL,     /* text: the module, a line break and the name */
    YK_PICKLED_COLLECTION, /* items, of a list or a tuple */
    YK_PICKLED_DICT,       /* items: key, value, key... */
    YK_PICKLED_CALL, /* callee, arguments, and any items and attributes that were set afterwards */
    YK_PICKLED_REFERENCE, /* arguments: a persistent id */
} yk_pickled_kind;

typedef struct yk_pickled yk_pickled;
struct yk_pickled {
    yk_pickled_kind kind;
    int64_t integer;
    double real;
    char *text;
    const yk_pickled *callee, *arguments, *attributes;
    YK_LIST(yk_pickled *) items;
};

typedef YK_LIST(yk_pickled *) yk_pickled_objects;

/* Reads one pickle from `*at` on, and moves past it. Its objects are added to `all`, and may refer
 * to each other in cycles. The message does not name the file. */
int yk_unpickle(const uint8_t *data, size_t size, size_t *at, yk_pickled_objects *all,
                const yk_pickled **result);

void yk_pickled_free(yk_pickled_objects *all);

#endif
