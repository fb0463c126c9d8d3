/* Text on its way through the pipeline, and where in the caller's text each byte of it came from.
 */
#ifndef YK_TOKENIZER_PIECE_H
#define YK_TOKENIZER_PIECE_H

#include "tokenizer/text.h"

typedef struct {
    uint32_t start, end;
} yk_origin;

typedef struct {
    yk_text text;
    const yk_origin *origins; /* per byte; NULL unless offsets are wanted */
    bool is_first;            /* it starts the caller's text */
} yk_piece;

static inline yk_piece yk_piece_slice(yk_piece piece, size_t start, size_t end)
{
    return (yk_piece){yk_text_slice(piece.text, start, end),
                      piece.origins ? piece.origins + start : NULL, piece.is_first && start == 0};
}

/* Of the bytes from `start` to `end`, of which there is at least one. */
static inline yk_origin yk_piece_origin(yk_piece piece, size_t start, size_t end)
{
    return (yk_origin){piece.origins[start].start, piece.origins[end - 1].end};
}

/* A piece being made from another. All zeros is an empty one. */
typedef struct {
    yk_bytes bytes;
    YK_LIST(yk_origin) origins;
} yk_rewrite;

static inline void yk_rewrite_clear(yk_rewrite *out)
{
    out->bytes.count = out->origins.count = 0;
}

static inline yk_piece yk_rewrite_result(const yk_rewrite *out, yk_piece from)
{
    return (yk_piece){yk_text_of_bytes(&out->bytes), from.origins ? out->origins.items : NULL,
                      from.is_first};
}

/* Appends from[start, end) as it is. */
int yk_rewrite_keep(yk_rewrite *out, yk_piece from, size_t start, size_t end);

/* Appends `text` in place of from[start, end), which is not empty. */
int yk_rewrite_put(yk_rewrite *out, yk_piece from, size_t start, size_t end, yk_text text);
int yk_rewrite_put_code(yk_rewrite *out, yk_piece from, size_t start, size_t end, int32_t code);

void yk_rewrite_release(yk_rewrite *out);

#endif
