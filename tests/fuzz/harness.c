#include "harness.h"

static void drop_message(yoke_log_level level, const char *text, void *user)
{
    (void)level, (void)text, (void)user;
}

int LLVMFuzzerInitialize(int *argc, char ***argv) // NOLINT(readability-non-const-parameter)
{
    (void)argc, (void)argv;
    yoke_log_set_handler(drop_message, NULL);
    return 0;
}

bool passes(int status)
{
    if (status && (strlen(yoke_error_last()) < 8 || strchr(yoke_error_last(), '\n'))) {
        fprintf(stderr, "not one line: \"%s\"\n", yoke_error_last());
        abort();
    }
    yoke_fail(YOKE_OK, "");
    return status == YOKE_OK;
}

void write_input(const char *path, const void *data, size_t size)
{
    FILE *file = fopen(path, "wb");
    if (!file || fwrite(data, 1, size, file) != size || fclose(file) != 0)
        abort();
}

bool write_files(const char *folder, const char *names, const uint8_t *data, size_t size)
{
    json_auto_t *files = json_loadb((const char *)data, size, JSON_ALLOW_NUL, NULL);
    if (!json_is_object(files) || yk_make_folders(folder))
        return false;
    for (size_t length; *names; names += length + (names[length] == '|')) {
        length = strcspn(names, "|");
        const json_t *content = json_object_getn(files, names, length);
        YK_AUTO_FREE char *path = yk_format("%s/%.*s", folder, (int)length, names);
        remove(path);
        if (json_is_string(content))
            write_input(path, json_string_value(content), json_string_length(content));
        else if (content)
            json_dump_file(content, path, JSON_ENCODE_ANY);
    }
    return true;
}

yoke_options *options_of(const char *pairs)
{
    yoke_options *options;
    char name[64], value[64];
    if (yoke_options_new(&options))
        abort();
    for (int used; sscanf(pairs, " %63[^=]=%63s%n", name, value, &used) == 2; pairs += used)
        if (yoke_options_set(options, name, value))
            abort();
    return options;
}

yoke_dataset *some_rows(void)
{
    const int32_t ids[] = {1, 2, 3, 4, 5};
    yoke_dataset *rows;
    if (yoke_dataset_new(&rows) || yoke_dataset_add(rows, ids, 5, ids, 5) ||
        yoke_dataset_add(rows, ids, 2, ids, 2))
        abort();
    return rows;
}
