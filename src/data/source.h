/* A file's items, of which the first records are read ahead, so that they can show its layout. */
#ifndef YK_DATA_SOURCE_H
#define YK_DATA_SOURCE_H

#include "data/files/items.h"

typedef struct {
    yk_items items;
    YK_LIST(yk_item) sample; /* parsed; empty for plain text */
    bool is_all_sampled;
    size_t handed_out; /* of the sample */
} yk_source;

/* The items are open already. */
int yk_source_take_sample(yk_source *source);

/* As yk_items_next(), from the first item on. */
int yk_source_next(yk_source *source, yk_item *item);

void yk_source_close(yk_source *source);

#endif
