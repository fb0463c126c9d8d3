/* FSDP's settings as a ZeRO stage. */
#include "base/name_list.h"
#include "base/printable.h"
#include "options/configs.h"
#include "options/value.h"

enum { NO_STAGE = -1 };

/* By name, by Accelerate's number, and by FSDP 2's reshard_after_forward. The hybrid strategies
 * shard within each host; yoke shards over all, which needs less memory. */
static int stage_of(const char *strategy)
{
    if (yk_name_is_among(strategy, "full_shard|hybrid_shard|1|4|true"))
        return 3;
    if (yk_name_is_among(strategy, "shard_grad_op|hybrid_shard_zero2|2|5|false"))
        return 2;
    return yk_name_is_among(strategy, "no_shard|3") ? 0 : NO_STAGE;
}

static int read_word(yoke_options *options, const char *word, bool *is_on, int *stage)
{
    if (yk_parse_bool(word, is_on))
        return YOKE_OK;
    *is_on = true;
    if (stage_of(word) != NO_STAGE) {
        *stage = stage_of(word);
        return YOKE_OK;
    }
    if (yk_name_is_among(word, "offload|auto_wrap"))
        return yoke_options_add_needless(options, word);
    return yk_fail(YOKE_EINVALID,
                   "--fsdp cannot have '%s'; give true, or full_shard, shard_grad_op, no_shard, "
                   "hybrid_shard or hybrid_shard_zero2, with offload or auto_wrap if you like",
                   yk_printable(word).text);
}

/* Each item of the list may have several words, as in "full_shard auto_wrap". */
static int read_words(yoke_options *options, bool *is_on, int *stage)
{
    json_auto_t *items = NULL;
    YK_TRY(yk_option_items("fsdp", options->fsdp, &items));
    for (size_t i = 0; i < json_array_size(items); i++) {
        YK_AUTO_FREE char *words = yk_format("%s", json_string_value(json_array_get(items, i)));
        char *rest = NULL;
        if (!words)
            return YOKE_ENOMEM;
        for (char *word = strtok_r(words, " ", &rest); word; word = strtok_r(NULL, " ", &rest))
            YK_TRY(read_word(options, word, is_on, stage));
    }
    yk_options_unset(options, YK_OPTION_fsdp);
    return YOKE_OK;
}

static int drop_prefixes(json_t *config, json_t *plain)
{
    const char *key;
    json_t *value;
    json_object_foreach (config, key, value)
        YK_TRY(yk_json_put(plain, key + (strncmp(key, "fsdp_", 5) ? 0 : 5), json_incref(value)));
    return YOKE_OK;
}

static int read_strategy(const json_t *config, const char *key, int *stage)
{
    const json_t *value = yk_json_field(config, key);
    if (!value)
        return YOKE_OK;
    YK_AUTO_FREE char *text = json_is_string(value) ? yk_format("%s", json_string_value(value))
                                                    : yk_json_text(value, JSON_ENCODE_ANY);
    if (!text)
        return yk_fail(YOKE_ENOMEM, "out of memory");
    if (stage_of(text) == NO_STAGE)
        return yk_fail(YOKE_EINVALID,
                       "--fsdp_config's %s cannot be %s; give true, false or a strategy's name",
                       key, yk_printable(text).text);
    *stage = stage_of(text);
    return YOKE_OK;
}

int yk_resolve_fsdp(yoke_options *options)
{
    bool is_on = false;
    int stage = 3;
    YK_TRY(read_words(options, &is_on, &stage));
    if (!is_on) { /* as in `transformers`, the config alone turns nothing on */
        const bool has_config = YK_GIVEN(options, fsdp_config);
        yk_options_unset(options, YK_OPTION_fsdp_config);
        return has_config ? yoke_options_add_needless(options, "fsdp_config") : YOKE_OK;
    }
    json_auto_t *given = NULL, *config = json_object();
    YK_TRY(yk_take_config(options, YK_OPTION_fsdp_config, &given));
    YK_TRY(drop_prefixes(given, config));
    YK_TRY(read_strategy(config, "sharding_strategy", &stage));
    YK_TRY(read_strategy(config, "reshard_after_forward", &stage));
    json_auto_t *zero_stage = json_integer(stage);
    if (!zero_stage)
        return yk_fail(YOKE_ENOMEM, "out of memory");
    YK_TRY(yk_follow_config(options, "zero_stage", zero_stage, "--fsdp"));
    if (yk_config_is_true(json_object_get(config, "activation_checkpointing")))
        YK_TRY(yoke_options_set(options, "gradient_checkpointing", "true"));
    return yk_note_other_keys(
        options, config,
        "version|sharding_strategy|reshard_after_forward|activation_checkpointing");
}
