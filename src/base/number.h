/* Numbers from text, whatever the host program's locale takes for the decimal point. */
#ifndef YK_BASE_NUMBER_H
#define YK_BASE_NUMBER_H

#include <stdbool.h>

/* Returns what follows the number, which need not be finite, or NULL if the text starts with none.
 */
const char *yk_read_number(const char *text, double *out);

/* False unless the whole text is a finite number. */
bool yk_parse_number(const char *text, double *out);

#endif
