#include "net/curl.h"

#include <pthread.h>

#include "base/file.h"
#include "base/memory.h"
#include "base/system.h"

/* libcurl knows only where the distribution that built it keeps its certificates. */
static const char *find_ca_bundle(void)
{
    static const char *const variables[] = {"SSL_CERT_FILE", "REQUESTS_CA_BUNDLE",
                                            "CURL_CA_BUNDLE"};
    static const char *const bundles[] = {
        "/etc/ssl/certs/ca-certificates.crt", /* Debian, Ubuntu, Arch */
        "/etc/pki/tls/certs/ca-bundle.crt",   /* Fedora, RHEL, Amazon Linux */
        "/etc/pki/ca-trust/extracted/pem/tls-ca-bundle.pem",
        "/etc/ssl/ca-bundle.pem", /* SUSE */
        "/etc/ssl/cert.pem",
    };
    for (size_t i = 0; i < YK_COUNT(variables); i++)
        if (yk_getenv(variables[i]))
            return yk_getenv(variables[i]);
    for (size_t i = 0; i < YK_COUNT(bundles); i++)
        if (yk_is_file(bundles[i]))
            return bundles[i];
    return NULL;
}

static void configure_trust(CURL *curl)
{
    const char *bundle = find_ca_bundle(), *folder = yk_getenv("SSL_CERT_DIR");
    if (bundle && yk_is_folder(bundle)) {
        folder = bundle;
        bundle = NULL;
    }
    curl_easy_setopt(curl, CURLOPT_CAINFO, bundle);
    curl_easy_setopt(curl, CURLOPT_PROXY_CAINFO, bundle);
    if (folder) {
        curl_easy_setopt(curl, CURLOPT_CAPATH, folder);
        curl_easy_setopt(curl, CURLOPT_PROXY_CAPATH, folder);
    }
}

static void start_libcurl(void)
{
    curl_global_init(CURL_GLOBAL_DEFAULT);
}

CURL *yk_curl_open(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, start_libcurl);
    CURL *curl = curl_easy_init();
    if (!curl)
        return NULL;
    curl_easy_setopt(curl, CURLOPT_USERAGENT, "yoke");
    curl_easy_setopt(curl, CURLOPT_NOSIGNAL, 1L);
#if CURL_AT_LEAST_VERSION(7, 87, 0)
    curl_easy_setopt(curl, CURLOPT_QUICK_EXIT, 1L); /* else a timeout waits for a hung resolver */
#endif
    configure_trust(curl);
    return curl;
}
