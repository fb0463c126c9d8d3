/* An entry is a header, the rows, their values, and JSON with what else reading found out. */
#include "data/cache.h"

#include <dirent.h>
#include <fcntl.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#include "base/file.h"
#include "base/log.h"
#include "base/meter.h"
#include "comm/rank.h"
#include "data/cache_key.h"

enum { LEAST_FILE_SIZE = 1 << 20, PIECE = 16 << 20 };

/* Checking more would keep a run waiting. Each step still checks that its ids are the model's. */
enum { MOST_CHECKED_VALUES = 1 << 26 };

enum { DAY = 24 * 60 * 60, DAYS_KEPT = 30 };

typedef struct {
    char magic[8];
    uint64_t version, rows, values, facts_size;
    yk_digest checksum;
} header;

static const char magic[8] = "yokerows";

void yk_cache_locate(yk_cache_entry *entry, const yk_reading *reading, yk_known_labels known)
{
    yk_digest key;
    const yk_rank *rank = yk_this_rank();
    bool is_for_others = rank->local_count > rank->threads; /* processes on this host */
    *entry->path = '\0';
    if (reading->predicts || reading->records ||
        yk_stamp_files(reading->paths, &entry->stamp) < (is_for_others ? 0 : LEAST_FILE_SIZE))
        return;
    YK_AUTO_FREE char *folder = yk_cache_folder();
    if (!folder)
        yk_log_warning("there is no folder to cache tokens in; set YOKE_CACHE to one");
    else if (!yk_cache_key(folder, reading, known, &key))
        snprintf(entry->path, sizeof entry->path, "%s/%s.rows", folder, key.text);
}

/* A piece at a time, so that no more of a mapping is ever resident. `file` may be NULL. */
static int pass_on(const yk_store *store, const void *data, size_t size, yk_hash *hash,
                   yk_atomic_file *file)
{
    for (size_t at = 0; at < size; at += PIECE) {
        if (hash)
            yk_hash_add(hash, (const char *)data + at, YK_MIN(size - at, PIECE));
        if (file)
            YK_TRY(yk_atomic_write(file, (const char *)data + at, YK_MIN(size - at, PIECE)));
        yk_store_rest(store);
    }
    return YOKE_OK;
}

static yk_digest checksum_of(const yoke_dataset *data, const char *facts, size_t facts_size)
{
    yk_hash hash;
    yk_hash_start(&hash);
    pass_on(&data->row_store, data->rows.items, data->rows.count * sizeof(yk_stored_row), &hash,
            NULL);
    pass_on(&data->value_store, data->values.items,
            YK_MIN(data->values.count, MOST_CHECKED_VALUES) * sizeof(int32_t), &hash, NULL);
    yk_hash_add(&hash, facts, facts_size);
    return yk_hash_finish(&hash);
}

/* Gives `data` its lists, and returns the facts; or NULL if the entry is not whole. */
static json_t *map_entry(const char *path, yoke_dataset *data)
{
    if (yk_store_map(&data->row_store, path) || yk_store_map(&data->value_store, path))
        return NULL;
    const header *head = (const header *)data->row_store.memory;
    size_t size = data->row_store.size;
    if (size < sizeof *head || size != data->value_store.size ||
        memcmp(head->magic, magic, sizeof magic) != 0 || head->version != YK_CACHE_VERSION ||
        head->rows > size || head->values > size || head->facts_size > size)
        return NULL;
    size_t values_at = sizeof *head + head->rows * sizeof(yk_stored_row);
    size_t facts_at = values_at + head->values * sizeof(int32_t);
    if (facts_at + head->facts_size != size)
        return NULL;
    data->rows.items = (yk_stored_row *)(head + 1);
    data->rows.count = head->rows;
    data->values =
        (yk_ids){.items = (int32_t *)(data->value_store.memory + values_at), .count = head->values};
    const char *facts = data->row_store.memory + facts_at;
    yk_digest checksum = checksum_of(data, facts, head->facts_size);
    return memcmp(checksum.text, head->checksum.text, sizeof checksum.text) == 0
               ? json_loadb(facts, head->facts_size, JSON_ALLOW_NUL, NULL)
               : NULL;
}

static json_t *move_into_entry(const char *path, yoke_dataset *rows)
{
    yoke_dataset mapped = {0};
    json_t *facts = map_entry(path, &mapped);
    if (facts)
        yk_dataset_swap_rows(rows, &mapped);
    yk_store_release(&mapped.row_store);
    yk_store_release(&mapped.value_store);
    return facts;
}

bool yk_cache_load(const yk_cache_entry *entry, const yk_reading *reading, yoke_dataset *rows)
{
    /* The host's first process has just written it anew. */
    bool renews = reading->options->overwrite_cache && yk_this_rank()->local_index == 0;
    if (renews || !yk_is_file(entry->path))
        return false;
    json_auto_t *facts = move_into_entry(entry->path, rows);
    if (!facts) {
        yk_log_warning("%s is damaged, so %s is tokenized again", entry->path, reading->path);
        return false;
    }
    rows->label_names = json_incref(json_object_get(facts, "labels"));
    rows->remarks = json_incref(json_object_get(facts, "remarks"));
    rows->has_word_labels = json_is_true(json_object_get(facts, "has_word_labels"));
    rows->loss = (yk_loss)json_integer_value(json_object_get(facts, "loss"));
    rows->stop_id = (int32_t)json_integer_value(json_object_get(facts, "stop_id"));
    rows->call_stop_id = (int32_t)json_integer_value(json_object_get(facts, "call_stop_id"));
    snprintf(rows->digest.text, sizeof rows->digest.text, "%s",
             json_string_value(json_object_get(facts, "digest")));
    utimensat(AT_FDCWD, entry->path, NULL, 0);
    yk_log_info("%s: its %s rows come from the cache", reading->path,
                yk_show_count((int64_t)rows->rows.count).text);
    return true;
}

/* Entries that have lain unused, and what a killed run left half written. */
static void sweep(void)
{
    YK_AUTO_FREE char *path = yk_cache_folder();
    DIR *folder = path ? opendir(path) : NULL;
    if (!folder)
        return;
    for (const struct dirent *file; (file = readdir(folder));) {
        const char *name = file->d_name, *ending = name + strspn(name, "0123456789abcdef");
        struct stat info;
        if (ending + 1 == name + sizeof(yk_digest) &&
            (!strncmp(ending, ".rows", 5) || !strncmp(ending, ".seen", 5)) &&
            fstatat(dirfd(folder), name, &info, 0) == 0 &&
            time(NULL) - info.st_mtime > (yk_has_extension(name, ".tmp") ? DAY : DAYS_KEPT * DAY))
            unlinkat(dirfd(folder), name, 0);
    }
    closedir(folder);
}

static int write_parts(yk_atomic_file *file, const yoke_dataset *data, const char *facts)
{
    header head;
    memset(&head, 0, sizeof head);
    memcpy(head.magic, magic, sizeof magic);
    head.version = YK_CACHE_VERSION;
    head.rows = data->rows.count;
    head.values = data->values.count;
    head.facts_size = strlen(facts);
    head.checksum = checksum_of(data, facts, head.facts_size);
    YK_TRY(yk_atomic_write(file, &head, sizeof head));
    YK_TRY(
        pass_on(&data->row_store, data->rows.items, head.rows * sizeof(yk_stored_row), NULL, file));
    YK_TRY(
        pass_on(&data->value_store, data->values.items, head.values * sizeof(int32_t), NULL, file));
    return yk_atomic_write(file, facts, head.facts_size);
}

static int write_entry(const char *path, const yoke_dataset *data)
{
    json_auto_t *facts =
        json_pack("{sb sO* sO* si si si ss}", "has_word_labels", data->has_word_labels, "labels",
                  data->label_names, "remarks", data->remarks, "loss", (int)data->loss, "stop_id",
                  data->stop_id, "call_stop_id", data->call_stop_id, "digest", data->digest.text);
    YK_AUTO_FREE char *text = yk_json_text(facts, JSON_COMPACT);
    if (!text)
        return yk_fail(YOKE_ENOMEM, "out of memory");
    yk_atomic_file file;
    YK_TRY(yk_cache_open_file(&file, path));
    return yk_atomic_finish(&file, write_parts(&file, data, text));
}

void yk_cache_store(const yk_cache_entry *entry, const yk_reading *reading, yoke_dataset *rows)
{
    yk_digest stamp;
    if (!*entry->path || rows->missing || yk_stamp_files(reading->paths, &stamp) < 0 ||
        strcmp(stamp.text, entry->stamp.text) != 0)
        return;
    sweep();
    if (write_entry(entry->path, rows))
        yk_log_warning("%s; the next run will tokenize %s again, unless YOKE_CACHE names a better "
                       "folder",
                       yoke_error_last(), reading->path);
    else
        json_decref(move_into_entry(entry->path, rows));
}
