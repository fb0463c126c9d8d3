/* The memory of a YK_LIST that may outgrow the machine's. It starts on the heap, and when it is
 * large it moves to a mapped file with no name, whose pages the system can put aside. */
#ifndef YK_BASE_STORE_H
#define YK_BASE_STORE_H

#include "base/file.h"
#include "base/memory.h"

/* All zeros is an empty one. The list's items may start anywhere in it. */
typedef struct {
    enum { YK_ON_HEAP, YK_IN_OWN_FILE, YK_READ_ONLY } kind;
    char *memory;
    size_t size;
    int file; /* open, if it is its own */
} yk_store;

/* As yk_list_reserve(). Call it before anything is added to the list. */
#define yk_store_reserve(store, list, extra)                                      \
    yk_store_grow(store, &(list)->items, (list)->count, &(list)->capacity, extra, \
                  sizeof(*(list)->items))
int yk_store_grow(yk_store *store, void *pointer_to_items, size_t count, size_t *capacity,
                  size_t extra, size_t item_size);

/* Maps a whole file. A list in it must have a capacity of 0, so that it is copied to grow. */
int yk_store_map(yk_store *store, const char *path);

/* Lets go of a file's pages. They come back when they are read. */
void yk_store_rest(const yk_store *store);

void yk_store_release(yk_store *store);

/* Where large files that can be made again are kept; created if needed. NULL if there is none.
 * Tokens are as private as their text, so only the user may enter a folder that yoke makes or
 * names. */
char *yk_cache_folder(void);

/* As yk_atomic_open(), for a file in it that only the user may read. */
int yk_cache_open_file(yk_atomic_file *file, const char *path);

#endif
