#ifndef YK_NET_URL_H
#define YK_NET_URL_H

/* Percent-encodes all but unreserved characters and those in `keep`. Release it with free(). */
char *yk_url_escape(const char *text, const char *keep);

#endif
