#include "data/resumed.h"

#include "base/file.h"
#include "checkpoint/folder.h"
#include "checkpoint/manifest.h"
#include "options/value.h"

#define VERSION_KEY "data_version"
#define DATE_KEY "chat_template_date"

static int read_rules(const char *checkpoint, yk_data_rules *rules, bool *is_found)
{
    YK_AUTO_FREE char *path = checkpoint ? yk_path_join(checkpoint, YK_RUN_RECORD) : NULL;
    json_auto_t *record = NULL;
    int status = path ? yk_json_read(path, &record) : YOKE_ENOMEM;
    if (status)
        return status == YOKE_ENOMEM ? status : YOKE_OK;
    const json_t *settings = json_object_get(record, "settings");
    const char *date = json_string_value(json_object_get(settings, DATE_KEY));
    if (json_integer_value(json_object_get(settings, VERSION_KEY)) <= YK_FIRST_DATA_VERSION)
        rules->version = YK_FIRST_DATA_VERSION;
    if (date)
        snprintf(rules->date, sizeof rules->date, "%s", date);
    *is_found = true;
    return YOKE_OK;
}

int yk_rules_of_resumed_run(const yoke_options *options, yk_data_rules *rules)
{
    const char *wish = options->resume_from_checkpoint;
    bool is_true = false, is_found = false;
    if (!wish || (yk_parse_bool(wish, &is_true) && !is_true))
        return YOKE_OK;
    if (!is_true && strcmp(wish, "auto") != 0)
        return read_rules(wish, rules, &is_found);
    yk_steps steps = {0};
    int status = yk_list_checkpoints(options->output_dir, &steps);
    for (size_t i = steps.count; i > 0 && !status && !is_found; i--) {
        YK_AUTO_FREE char *path = yk_checkpoint_path(options->output_dir, steps.items[i - 1]);
        status = read_rules(path, rules, &is_found);
    }
    free(steps.items);
    return status == YOKE_ENOMEM ? status : YOKE_OK;
}

int yk_record_rules(const yk_data_rules *rules, json_t *settings)
{
    YK_TRY(yk_json_put(settings, VERSION_KEY, json_integer(rules->version)));
    return yk_json_put(settings, DATE_KEY, *rules->date ? json_string(rules->date) : json_null());
}
