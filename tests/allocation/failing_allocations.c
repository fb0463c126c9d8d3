/* Runs the command once for each chain of calls that allocates, and makes that allocation fail.
 * Each run must end in an error, or write the same model to `out`. The sanitizers find the rest.
 * ALLOCATION_STRIDE=N tries only every Nth chain. */
#include <errno.h>
#include <execinfo.h>
#include <sanitizer/common_interface_defs.h>
#include <stdarg.h>
#include <string.h>
#include <sys/mman.h>

#include "base/file.h"
#include "base/hash.h"
#include "base/memory.h"

int command_main(int argc, char **argv);

enum { MOST_CHAINS = 1 << 16, DEPTH = 12 };

static struct {
    uint64_t chain;
    long number;
} firsts[MOST_CHAINS];
static size_t chains;
static _Thread_local long count, doomed; /* so that no other thread counts */
static _Thread_local bool is_recording, is_parsing, is_tracing;

static void record(void)
{
    void *frames[DEPTH];
    uint64_t chain = XXH3_64bits(frames, (size_t)backtrace(frames, DEPTH) * sizeof *frames);
    size_t i = 0;
    while (i < chains && firsts[i].chain != chain)
        i++;
    if (i == chains && chains < MOST_CHAINS) {
        firsts[chains].chain = chain;
        firsts[chains++].number = count;
    }
}

static bool fails(void)
{
    if (is_parsing)
        return false;
    count++;
    if (is_recording)
        record();
    if (count == doomed && is_tracing)
        __sanitizer_print_stack_trace();
    if (count == doomed)
        errno = ENOMEM;
    return count == doomed;
}

// NOLINTBEGIN
#define WRAP(type, name, failure, parameters, arguments)    \
    type __real_##name parameters;                          \
    type __wrap_##name parameters;                          \
    type __wrap_##name parameters                           \
    {                                                       \
        return fails() ? failure : __real_##name arguments; \
    }

WRAP(void *, malloc, NULL, (size_t size), (size))
WRAP(void *, calloc, NULL, (size_t n, size_t size), (n, size))
WRAP(void *, realloc, NULL, (void *old, size_t size), (old, size))
WRAP(void *, reallocarray, NULL, (void *old, size_t n, size_t size), (old, n, size))
WRAP(char *, strdup, NULL, (const char *text), (text))
WRAP(char *, strndup, NULL, (const char *text, size_t n), (text, n))
WRAP(int, vasprintf, -1, (char **out, const char *format, va_list args), (out, format, args))
WRAP(void *, mmap, MAP_FAILED, (void *at, size_t size, int rights, int flags, int file, off_t from),
     (at, size, rights, flags, file, from))

/* Jansson 2.14's parser can crash if its own buffer cannot grow, so a parse fails as a whole. */
json_t *__real_json_loadb(const char *text, size_t size, size_t flags, json_error_t *error);
json_t *__wrap_json_loadb(const char *text, size_t size, size_t flags, json_error_t *error);
json_t *__wrap_json_loads(const char *text, size_t flags, json_error_t *error);

json_t *__wrap_json_loadb(const char *text, size_t size, size_t flags, json_error_t *error)
{
    if (error)
        *error = (json_error_t){0};
    is_parsing = !fails();
    json_t *value = is_parsing ? __real_json_loadb(text, size, flags, error) : NULL;
    is_parsing = false;
    return value;
}

json_t *__wrap_json_loads(const char *text, size_t flags, json_error_t *error)
{
    return __wrap_json_loadb(text, strlen(text), flags, error);
}
// NOLINTEND

/* Empty if the command failed. */
static yk_digest run(int argc, char **argv, long failing, bool records)
{
    static const char *const results[] = {"out/config.json", "out/model.safetensors",
                                          "out/adapter_model.safetensors", "out/tokenizer.json",
                                          "out/tokenizer_config.json"};
    fprintf(stderr, "== allocation %ld\n", failing);
    yk_remove_tree("out");
    yoke_fail(YOKE_OK, "");
    count = 0, doomed = failing, is_recording = records;
    int status = command_main(argc, argv);
    doomed = 0, is_recording = false;
    yk_digest digests[YK_COUNT(results)] = {0};
    for (size_t i = 0; !status && i < YK_COUNT(results); i++)
        yk_digest_of_file(results[i], &digests[i]);
    return status ? (yk_digest){""} : yk_digest_of(digests, sizeof digests);
}

int main(int argc, char **argv)
{
    const char *given = getenv("ALLOCATION_STRIDE");
    size_t stride = given ? strtoul(given, NULL, 10) : 1, errors = 0, wrong = 0;
    json_set_alloc_funcs(malloc, free);
    const yk_digest wanted = run(argc, argv, 0, false);
    run(argc, argv, 0, true);
    for (size_t i = 0; stride && i < chains; i += stride) {
        const yk_digest found = run(argc, argv, firsts[i].number, false);
        errors += !*found.text;
        is_tracing = *found.text && strcmp(found.text, wanted.text) != 0;
        if (is_tracing) {
            wrong += fprintf(stderr, "== another result, from this allocation:\n") > 0;
            run(argc, argv, firsts[i].number, false);
        }
        is_tracing = false;
    }
    fprintf(stderr, "== %zu allocations, %zu errors, %zu other results\n", chains, errors, wrong);
    return !*wanted.text || !errors || wrong;
}
