/* "~" in paths that no shell has seen, as in an options file or after "--option=". */
#ifndef YK_OPTIONS_HOME_H
#define YK_OPTIONS_HOME_H

/* A copy of `value`, to be released with free(). If `option` takes a path or a JSON array of paths,
 * a leading "~" or "~user" of each is that home folder. */
char *yk_expand_home(const char *option, const char *value);

#endif
