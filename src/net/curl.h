/* What every use of libcurl shares. */
#ifndef YK_NET_CURL_H
#define YK_NET_CURL_H

#include <curl/curl.h>

/* A new handle that trusts the certificates that the environment names; or NULL. */
CURL *yk_curl_open(void);

#endif
