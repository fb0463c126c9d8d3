/* First-fit allocation inside one block of device memory. The same requests in the same order give
 * the same offsets, so a dry run with no memory can measure how much a micro-batch will take. */
#ifndef YK_AUTOGRAD_ARENA_H
#define YK_AUTOGRAD_ARENA_H

#include "base/memory.h"

typedef struct {
    size_t offset, size;
} yk_span;

/* All zeros is an arena for a dry run: its pointers are distinct, but must not be followed. */
typedef struct {
    char *memory;
    size_t size, peak;
    bool is_host;           /* the memory is the host's, where a sanitizer can watch it */
    YK_LIST(yk_span) spans; /* that are allocated, by offset */
} yk_arena;

/* Sets aside `capacity` bytes, of which the first `used` may be touched. NULL on failure. */
void *yk_arena_alloc(yk_arena *arena, size_t capacity, size_t used);

/* NULL is allowed. */
void yk_arena_release(yk_arena *arena, const void *pointer);

/* Releases everything, and continues in `memory`, which may be NULL. */
void yk_arena_reset(yk_arena *arena, void *memory, size_t size);

#endif
