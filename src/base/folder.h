/* Listing folders and moving their entries. */
#ifndef YK_BASE_FOLDER_H
#define YK_BASE_FOLDER_H

#include "base/memory.h"

typedef YK_LIST(char *) yk_names;

/* Declares an empty list that is released, with its names, when its scope ends. */
#define YK_AUTO_NAMES(list) __attribute__((cleanup(yk_names_release))) yk_names list = {0}
void yk_names_release(yk_names *names);

/* Takes over `name`. NULL is taken for a failed allocation. */
int yk_names_push(yk_names *names, char *name);

/* Adds the entries of folder/inner as "inner/NAME"; or if `inner` is NULL, those of the folder
 * itself. A folder that is not there has none. */
int yk_list_folder(const char *folder, const char *inner, yk_names *names);

/* Adds all but the folders at any depth, by their paths inside `folder`. Follows no link. */
int yk_list_tree(const char *folder, yk_names *names);

/* Whether anything has the name, even a broken link. */
bool yk_exists(const char *path);

/* Whether both lead to one file or folder, by any links or spellings. */
bool yk_is_same_file(const char *a, const char *b);

/* Moves from/name to to/name, creating the folders above it. */
int yk_move_entry(const char *from, const char *to, const char *name);

/* rename(). Where folders cannot be renamed, as in a mounted bucket, their files move singly. */
int yk_move(const char *from, const char *to);

/* Moves folder/name into `*place`. If that is NULL, it first becomes a new folder/set-aside-N, to
 * be released with free(). */
int yk_set_aside(const char *folder, const char *name, char **place);

#endif
