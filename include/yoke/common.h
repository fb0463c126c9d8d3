/* Errors, messages and the version: what every part of the API shares. */
#ifndef YOKE_COMMON_H
#define YOKE_COMMON_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
#define YOKE_API extern "C" __attribute__((visibility("default")))
#else
#define YOKE_API __attribute__((visibility("default")))
#endif

/** Functions that return int give YOKE_OK or a negative code. Later releases may add codes. */
enum {
    YOKE_OK = 0,
    YOKE_EINVALID = -1,     /**< a wrong option, argument or file content */
    YOKE_ENOTFOUND = -2,    /**< no such file or model, or no access to it */
    YOKE_EUNSUPPORTED = -3, /**< valid elsewhere, but yoke cannot honour it */
    YOKE_ENOMEM = -4,       /**< host or device memory is too small */
    YOKE_EIO = -5,          /**< reading or writing a file failed */
    YOKE_ENETWORK = -6,     /**< a download failed, retries included */
    YOKE_EDEVICE = -7,      /**< a device or its driver failed */
    YOKE_ENUMERIC = -8,     /**< the loss or the gradient is not finite */
    YOKE_ESTOPPED = -9,     /**< for a callback to return, to abandon what is running */
    YOKE_ERANK = -10,       /**< another rank failed, died, stalled or cannot be reached */
};

/** Why this thread's last failed call failed. Valid until its next call into yoke. */
YOKE_API const char *yoke_error_last(void);

/** For a callback or a rank that fails: make `message` the last error, and return `code`. */
YOKE_API int yoke_fail(int code, const char *message);

/** The library's version, such as "0.1.0". */
YOKE_API const char *yoke_version(void);

/** Release text or ids that a yoke function allocated for the caller. NULL is allowed. */
YOKE_API void yoke_free(void *memory);

typedef enum { YOKE_LOG_INFO, YOKE_LOG_WARNING, YOKE_LOG_ERROR } yoke_log_level;
typedef void (*yoke_log_handler)(yoke_log_level level, const char *line, void *user);

/**
 * Send the whole process's messages to `handler`, a line at a time with no newline. Progress then
 * comes as occasional lines too. NULL restores the default, standard error. Calls of the handler
 * never overlap, and it must not call yoke.
 */
YOKE_API void yoke_log_set_handler(yoke_log_handler handler, void *user);

/**
 * Send a line of your own to where yoke's messages go, without its control characters. It appears
 * above any progress bar; an error, which yoke itself never logs, takes the bar's place.
 */
YOKE_API void yoke_log(yoke_log_level level, const char *format, ...)
    __attribute__((format(printf, 2, 3)));

#endif
