/* Options from command-line arguments and JSON files. */
#include "base/file.h"
#include "base/json.h"
#include "base/log.h"
#include "base/memory.h"
#include "options/value.h"

/* The text that the value would have on the command line. */
static char *json_as_argument(const json_t *value, bool takes_list)
{
    if (!takes_list && json_is_array(value) && json_array_size(value) == 0)
        return yk_format("none");
    if (!takes_list && json_is_array(value) && json_array_size(value) == 1)
        value = json_array_get(value, 0);
    if (json_is_string(value))
        return yk_format("%s", json_string_value(value));
    char *text = yk_json_text(value, JSON_ENCODE_ANY | JSON_COMPACT);
    if (!text)
        yk_error_set("out of memory");
    return text;
}

static int set_from_json(yoke_options *options, const char *command, const char *name,
                         const json_t *value, yk_bytes *unused)
{
    yk_option_name meaning;
    YK_TRY(yk_option_look_up(name, &meaning));
    if (json_is_null(value))
        return YOKE_OK;
    if (meaning.option && !yk_command_takes(command, meaning.option)) {
        YK_TRY(yk_list_append(unused, " ", 1));
        return yk_list_append(unused, name, strlen(name));
    }
    YK_AUTO_FREE char *text = json_as_argument(value, yk_kind_of(meaning) == YK_LIST_OF_TEXT);
    return text ? yoke_options_set(options, name, text) : YOKE_ENOMEM;
}

/* One file may serve every command, so options of the others are named but not refused. */
static int read_json_file(yoke_options *options, const char *command, const char *path)
{
    json_auto_t *object = NULL;
    YK_TRY(yk_json_read(path, &object));
    YK_TRY(yk_options_note_file(options, path));
    yk_bytes unused = {0};
    const char *name;
    json_t *value;
    int status = YOKE_OK;
    json_object_foreach (object, name, value) {
        if ((status = set_from_json(options, command, name, value, &unused)))
            break;
    }
    if (status)
        yk_error_prefix("%s", path);
    else if (unused.count)
        yk_log_info("%s: these options are for commands other than %s:%.*s", path, command,
                    (int)unused.count, unused.items);
    free(unused.items);
    return status;
}

static bool is_flag(const char *argument)
{
    return strncmp(argument, "--", 2) == 0 && argument[2] && argument[2] != '-' &&
           strcspn(argument, " \n") >= strcspn(argument, "=");
}

static bool is_value(const char *argument, bool may_be_a_file)
{
    return !is_flag(argument) && !(may_be_a_file && yk_has_extension(argument, ".json"));
}

static bool names_data(const yk_option *option)
{
    return option && yk_value_is_among(option->info.name, "train_file|validation_file|test_file");
}

/* Several values become one JSON array. */
static int set_list(yoke_options *options, const char *name, const char *const *values, int count)
{
    json_auto_t *items = json_array();
    for (int i = 0; i < count; i++)
        if (json_array_append_new(items, json_string(values[i])) != 0)
            return yk_fail(YOKE_EINVALID, "--%s takes UTF-8 text", name);
    YK_AUTO_FREE char *text = json_as_argument(items, true);
    return text ? yoke_options_set(options, name, text) : YOKE_ENOMEM;
}

/* Scripts pass these to every command, at the values that ask for nothing. */
static bool asks_for_nothing(yk_option_name meaning, const char *value)
{
    bool is_strategy = meaning.option == &yk_option_table[YK_OPTION_save_strategy];
    const char *usual = is_strategy ? "no" : meaning.option->info.default_value;
    return value &&
           yk_value_is_among(
               meaning.option->info.name,
               "save_strategy|label_smoothing_factor|num_beams|do_predict|predict_with_generate|"
               "use_peft|save_safetensors|report_to|gradient_checkpointing|"
               "dataloader_drop_last|auto_find_batch_size|load_best_model_at_end|"
               "resume_from_checkpoint|save_only_model|overwrite_cache|packing|"
               "ignore_data_skip|average_tokens_across_devices|bf16_full_eval|fp16_full_eval|"
               "dtype") &&
           yk_value_is_among(value, usual ? usual : "false") != meaning.negated;
}

static bool takes_true(yk_option_name meaning)
{
    if (yk_kind_of(meaning) == YK_BOOL)
        return true;
    const yk_option *option = meaning.option ? meaning.option : &meaning.needless->option;
    return yk_value_is_among(option->info.name,
                             "resume_from_checkpoint|fsdp|include_num_input_tokens_seen");
}

/* `rest` are the `left` arguments after the flag. Sets `*taken` to how many were its values. */
static int set_from_flag(yoke_options *options, const char *command, const char *flag,
                         const char *const *rest, int left, int *taken)
{
    const char *equals = strchr(flag, '=');
    YK_AUTO_FREE char *name = yk_format("%.*s", (int)strcspn(flag + 2, "="), flag + 2);
    if (!name)
        return YOKE_ENOMEM;
    yk_option_name meaning;
    YK_TRY(yk_option_look_up(name, &meaning));
    bool may_stand_alone = takes_true(meaning);
    bool is_list = yk_kind_of(meaning) == YK_LIST_OF_TEXT;
    *taken = !equals && left > 0 && is_value(rest[0], may_stand_alone);
    while (is_list && *taken && *taken < left && is_value(rest[*taken], true))
        ++*taken;
    /* Everything up to the next flag is data, whatever its extension. */
    while (names_data(meaning.option) && *taken && *taken < left && !is_flag(rest[*taken]))
        ++*taken;
    if (names_data(meaning.option) && options->given[meaning.option - yk_option_table])
        yk_log_warning("--%s is given twice, and the last counts; to use several files, list them "
                       "after one --%s",
                       name, name);
    const char *value = equals ? equals + 1 : *taken ? rest[0] : may_stand_alone ? "true" : NULL;

    if (meaning.option && !yk_command_takes(command, meaning.option))
        return asks_for_nothing(meaning, value)
                   ? YOKE_OK
                   : yk_fail(YOKE_EINVALID, "--%s does not apply to %s; see yoke %s --help", name,
                             command, command);
    return *taken > 1 ? set_list(options, name, rest, *taken)
                      : yoke_options_set(options, name, value);
}

int yoke_options_parse(yoke_options *options, const char *command, int argc,
                       const char *const *argv)
{
    for (int i = 0; i < argc; i++) {
        int taken = 0;
        if (is_flag(argv[i]))
            YK_TRY(set_from_flag(options, command, argv[i], argv + i + 1, argc - i - 1, &taken));
        else if (yk_has_extension(argv[i], ".json"))
            YK_TRY(read_json_file(options, command, argv[i]));
        else
            return yk_fail(YOKE_EINVALID,
                           "unexpected argument '%s'; options start with --, and a value with "
                           "spaces needs quotes",
                           argv[i]);
        i += taken;
    }
    return YOKE_OK;
}
