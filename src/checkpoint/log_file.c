#include "checkpoint/log_file.h"

#include <string.h>
#include <unistd.h>

#include "base/file.h"
#include "base/log.h"
#include "base/memory.h"

/* Each line after this one is an entry. */
#define HEADER "{\"format_version\":1}\n"

static int write_entries(yk_log_file *file, const json_t *log, FILE *stream, const char *path)
{
    for (; file->entries < json_array_size(log); file->entries++) {
        YK_AUTO_FREE char *line =
            yk_json_text(json_array_get(log, file->entries), JSON_COMPACT | JSON_SORT_KEYS);
        if (!line)
            return yk_fail(YOKE_ENOMEM, "out of memory");
        yk_hash_add(&file->hash, line, strlen(line));
        if (fprintf(stream, "%s\n", line) < 0)
            return yk_fail_errno("cannot write %s", path);
    }
    return YOKE_OK;
}

/* A resumed run's file starts with the same entries, so earlier checkpoints find theirs in it. */
static int replace(yk_log_file *file, const json_t *log, const char *path)
{
    yk_atomic_file fresh;
    yk_hash_start(&file->hash);
    YK_TRY(yk_atomic_open(&fresh, path));
    int status = yk_atomic_write(&fresh, HEADER, strlen(HEADER));
    return yk_atomic_finish(&fresh, status ? status : write_entries(file, log, fresh.stream, path));
}

static int append(yk_log_file *file, const json_t *log, const char *path)
{
    FILE *stream = fopen(path, "r+e");
    if (!stream)
        return yk_fail_errno("cannot write %s", path);
    int status = fseek(stream, 0, SEEK_END) == 0 ? write_entries(file, log, stream, path)
                                                 : yk_fail_errno("cannot write %s", path);
    if (!status && (fflush(stream) != 0 || fsync(fileno(stream)) != 0))
        status = yk_fail_errno("cannot write %s", path);
    if (fclose(stream) != 0 && !status)
        status = yk_fail_errno("cannot write %s", path);
    return status;
}

int yk_log_file_extend(yk_log_file *file, const char *folder, const json_t *log, json_t **mark)
{
    YK_AUTO_FREE char *path = yk_path_join(folder, YK_LOG_FILE);
    int status = path ? (file->entries ? append : replace)(file, log, path) : YOKE_ENOMEM;
    if (status) {
        file->entries = 0;
        return status;
    }
    *mark = json_pack("{sI ss}", "entries", (json_int_t)file->entries, "xxh128",
                      yk_hash_finish(&file->hash).text);
    return *mark ? YOKE_OK : yk_fail(YOKE_ENOMEM, "out of memory");
}

void yk_log_file_link(const char *from, const char *to)
{
    YK_AUTO_FREE char *file = yk_path_join(from, YK_LOG_FILE),
                      *name = yk_path_join(to, YK_LOG_FILE);
    if (file && name && link(file, name) != 0)
        return; /* the file beside the checkpoint serves */
}

void yk_log_file_unlink(const char *checkpoint)
{
    YK_AUTO_FREE char *path = yk_path_join(checkpoint, YK_LOG_FILE);
    if (path)
        unlink(path);
}

/* `*log` stays NULL unless the file starts with the entries that the mark stands for. */
static int read_marked(const char *checkpoint, const char *name, const json_t *mark, json_t **log)
{
    YK_AUTO_FREE char *path = yk_path_join(checkpoint, name), *text = NULL;
    json_auto_t *entries = json_array();
    if (!path || !entries || (yk_is_file(path) && yk_read_file(path, &text, NULL) == YOKE_ENOMEM))
        return yk_fail(YOKE_ENOMEM, "out of memory");
    const char *wanted = json_string_value(json_object_get(mark, "xxh128"));
    if (!text || !wanted || strncmp(text, HEADER, strlen(HEADER)) != 0)
        return YOKE_OK;
    yk_hash hash;
    yk_hash_start(&hash);
    const char *line = text + strlen(HEADER);
    for (json_int_t left = json_integer_value(json_object_get(mark, "entries")); left > 0; left--) {
        size_t length = strcspn(line, "\n");
        json_t *entry;
        YK_TRY(yk_json_try(line, length, 0, &entry, NULL));
        if (!entry)
            return YOKE_OK;
        YK_TRY(yk_json_push(entries, entry));
        yk_hash_add(&hash, line, length);
        line += length + (line[length] == '\n');
    }
    if (strcmp(yk_hash_finish(&hash).text, wanted) == 0)
        *log = json_incref(entries);
    return YOKE_OK;
}

int yk_log_file_restore(const char *checkpoint, const json_t *record, json_t *state)
{
    const json_t *mark = json_object_get(record, "log");
    json_t *log = NULL;
    if (!mark || !state)
        return YOKE_OK;
    YK_TRY(read_marked(checkpoint, YK_LOG_FILE, mark, &log));
    if (!log)
        YK_TRY(read_marked(checkpoint, "../" YK_LOG_FILE, mark, &log));
    if (log)
        return yk_json_put(state, "log_history", log);
    yk_log_warning("%s has only the last %zu entries of its log; for the others, copy " YK_LOG_FILE
                   " into it from the run's output folder",
                   checkpoint, json_array_size(json_object_get(state, "log_history")));
    return YOKE_OK;
}
