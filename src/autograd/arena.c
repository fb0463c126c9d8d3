#include "autograd/arena.h"

#include <string.h>

#include "backend/backend.h"

/* The sanitizer sees one large block, so it is told which parts hold tensors. */
#ifdef __SANITIZE_ADDRESS__
#include <sanitizer/asan_interface.h>
#else
#define ASAN_POISON_MEMORY_REGION(start, size) ((void)(start), (void)(size))
#define ASAN_UNPOISON_MEMORY_REGION(start, size) ((void)(start), (void)(size))
#endif

static char *base_of(const yk_arena *arena)
{
    return arena->memory ? arena->memory : (char *)arena;
}

void *yk_arena_alloc(yk_arena *arena, size_t capacity, size_t used)
{
    if (yk_list_reserve(&arena->spans, 1))
        return NULL;
    yk_span *spans = arena->spans.items;
    yk_span span = {.size = (size_t)yk_round_up((int64_t)YK_MAX(capacity, 1), YK_DEVICE_ALIGNMENT)};
    size_t at = 0;
    for (; at < arena->spans.count && span.offset + span.size > spans[at].offset; at++)
        span.offset = spans[at].offset + spans[at].size;
    if (used > capacity || (arena->memory && span.offset + span.size > arena->size)) {
        yk_error_set(
            "a micro-batch needs more memory than was planned for it; this is a bug in yoke");
        return NULL;
    }
    memmove(spans + at + 1, spans + at, (arena->spans.count - at) * sizeof *spans);
    arena->spans.count++;
    spans[at] = span;
    arena->peak = YK_MAX(arena->peak, span.offset + span.size);
    if (arena->is_host)
        ASAN_UNPOISON_MEMORY_REGION(arena->memory + span.offset, used);
    return base_of(arena) + span.offset;
}

void yk_arena_release(yk_arena *arena, const void *pointer)
{
    yk_span *spans = arena->spans.items;
    for (size_t at = arena->spans.count; pointer && at-- > 0;) {
        if (base_of(arena) + spans[at].offset != pointer)
            continue;
        if (arena->is_host)
            ASAN_POISON_MEMORY_REGION(pointer, spans[at].size);
        arena->spans.count--;
        memmove(spans + at, spans + at + 1, (arena->spans.count - at) * sizeof *spans);
        return;
    }
}

void yk_arena_reset(yk_arena *arena, void *memory, size_t size)
{
    if (arena->is_host) {
        ASAN_UNPOISON_MEMORY_REGION(arena->memory, arena->size);
        ASAN_POISON_MEMORY_REGION(memory, size);
    }
    arena->memory = memory;
    arena->size = size;
    arena->peak = 0;
    arena->spans.count = 0;
}
