/* Keeps text from users, files and servers from steering the terminal that shows it. */
#ifndef YK_BASE_PRINTABLE_H
#define YK_BASE_PRINTABLE_H

/* In place. Line breaks and tabs become spaces; other control characters, and bytes that are not
 * UTF-8, become question marks. */
void yk_make_printable(char *text);

#endif
