/* The list of the files that yoke wrote in a folder. Their checksums tell them from any that a user
 * has since edited or put in their place. */
#ifndef YK_HUB_WRITTEN_H
#define YK_HUB_WRITTEN_H

#include "base/json.h"

#define YK_WRITTEN_LIST ".yoke-files.json"

/* `*files` maps each path inside the folder to its checksum. It is empty if there is no list, or a
 * damaged one. */
int yk_written_read(const char *folder, json_t **files);
int yk_written_write(const char *folder, json_t *files);

/* Whether folder/name is a regular file with the checksum that `files` has for it. */
int yk_is_listed(const char *folder, const json_t *files, const char *name, bool *is_listed);

/* Whether the folder has the result of a run that kept no list. */
bool yk_has_unlisted_run(const char *folder, const json_t *files);

#endif
