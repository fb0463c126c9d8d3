/* Looking at and editing pieces of a rendered conversation. White space is ASCII's. */
#ifndef YK_DATA_TASKS_SLICES_H
#define YK_DATA_TASKS_SLICES_H

#include "tokenizer/tokenizer.h"

/* Stands for "not found". */
#define YK_NOWHERE SIZE_MAX

static inline yk_text yk_slice(const yk_bytes *bytes, size_t start, size_t end)
{
    return (yk_text){bytes->items + start, end - start};
}

static inline yk_text yk_slice_of_all(const yk_bytes *bytes)
{
    return (yk_text){bytes->items, bytes->count};
}

/* How many bytes the two have in common at their starts, or at their ends. */
size_t yk_shared_start(yk_text a, yk_text b);
size_t yk_shared_end(yk_text a, yk_text b);

static inline bool yk_text_begins(yk_text text, yk_text start)
{
    return yk_shared_start(text, start) == start.size;
}

/* The offset just past the last `tag` in the text. */
size_t yk_after_last(yk_text text, const char *tag);

/* The offset of the first byte from `at` on that is not white space. */
size_t yk_skip_space(yk_text text, size_t at);

/* The text without a `tag` that it starts with, and the white space around that. */
yk_text yk_without_opening(yk_text text, const char *tag);

/* The offset of the `tag` that the text ends with, but for white space. */
size_t yk_closing_tag_at(yk_text text, const char *tag);

/* Appends the text without any of its white space. */
int yk_append_squeezed(yk_bytes *out, yk_text text);

/* Puts `text`, which lies elsewhere, in place of the bytes from `start` up to `end`. */
int yk_replace_slice(yk_bytes *bytes, size_t start, size_t end, yk_text text);

#endif
