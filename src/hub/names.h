/* Checks on names that end up in paths or URLs. They come from users, servers and model
 * files alike, and none of them is trusted. */
#ifndef YK_HUB_NAMES_H
#define YK_HUB_NAMES_H

#include <stdbool.h>

enum { YK_SHA1_DIGITS = 40, YK_SHA256_DIGITS = 64 };

/* "name" or "owner/name", by the Hub's rules. */
bool yk_is_repo_name(const char *name);

/* Whether the path stays inside any folder that it is joined to. */
bool yk_is_inner_path(const char *path);

bool yk_is_commit(const char *text);

/* A git blob's SHA-1 or an LFS file's SHA-256. */
bool yk_is_content_hash(const char *text);

#endif
