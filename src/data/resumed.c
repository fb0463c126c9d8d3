#include "data/resumed.h"

#include "base/file.h"
#include "hub/checkpoints.h"

#define VERSION_KEY "data_version"
#define DATE_KEY "chat_template_date"

static int read_rules(const char *checkpoint, yk_data_rules *rules, bool *is_found)
{
    YK_AUTO_FREE char *path = yk_path_join(checkpoint, YK_RUN_RECORD);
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
    YK_AUTO_NAMES(candidates);
    bool is_found = false;
    int status = yk_resume_candidates(options, &candidates);
    for (size_t i = 0; i < candidates.count && !status && !is_found; i++)
        status = read_rules(candidates.items[i], rules, &is_found);
    return status == YOKE_ENOMEM ? status : YOKE_OK;
}

int yoke_resumed_data_version(const yoke_options *options, int *version)
{
    yk_data_rules rules = {.version = YK_DATA_VERSION};
    int status = yk_rules_of_resumed_run(options, &rules);
    *version = rules.version;
    return status;
}

int yk_record_rules(const yk_data_rules *rules, json_t *settings)
{
    YK_TRY(yk_json_put(settings, VERSION_KEY, json_integer(rules->version)));
    return yk_json_put(settings, DATE_KEY, *rules->date ? json_string(rules->date) : json_null());
}
