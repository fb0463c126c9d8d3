/* Which task a file is for. */
#include "base/log.h"
#include "data/record.h"

enum { CLM, MLM, SFT, SEQ2SEQ, ROWS, WORDS };

static const yk_task *const tasks[] = {[CLM] = &yk_clm,
                                       [MLM] = &yk_mlm,
                                       [SFT] = &yk_sft,
                                       [SEQ2SEQ] = &yk_seq2seq,
                                       [ROWS] = &yk_classification,
                                       [WORDS] = &yk_token_classification};

/* Words beside a whole text are only a help, unless they have labels. */
static bool holds_words(const yk_reading *reading)
{
    json_t *first = reading->first;
    const char *key = reading->options->text_column, *label = reading->options->label_column;
    const json_t *words =
        yk_record_field(first, key ? key : yk_record_key_among(first, "tokens|words|text"));
    const json_t *labels =
        yk_record_field(first, label ? label : yk_record_key_among(first, "labels|ner_tags|tags"));
    bool prefers_text = !key && json_is_string(json_object_get(first, "text")) &&
                        (!json_is_array(labels) ||
                         (!label && (!reading->config || reading->config->family == &yk_gpt2)));
    return json_is_string(json_array_get(words, 0)) && !prefers_text;
}

static bool holds_chat(const yk_reading *reading)
{
    json_t *first = reading->first;
    if (reading->options->text_column || yk_record_key_among(first, "text|input_ids"))
        return false;
    return json_object_get(first, "messages") ||
           (json_object_get(first, "prompt") &&
            (reading->predicts || json_object_get(first, "completion")));
}

static bool holds_label(const yk_reading *reading)
{
    return reading->options->label_column || json_object_get(reading->first, "label") ||
           (json_object_get(reading->first, "labels") &&
            !json_object_get(reading->first, "input_ids"));
}

static int guess_for_decoder(const yk_reading *reading)
{
    if (holds_chat(reading))
        return SFT;
    if (!holds_label(reading) || reading->predicts || !reading->config)
        return CLM;
    /* GPT-2 is so often tuned on labelled reviews that their labels are not taken as a request. */
    if (reading->config->family != &yk_gpt2 || reading->options->label_column ||
        json_object_get(reading->first, "input_ids"))
        return ROWS;
    yk_log_info("%s has labels, which clm does not use; --task classification learns them",
                reading->path);
    return CLM;
}

static int guess(const yk_reading *reading)
{
    const yoke_config *config = reading->config;
    yk_head head = config ? config->head : YK_NEXT_TOKENS;
    bool labelled = !reading->predicts && holds_label(reading);
    if (!reading->predicts && holds_words(reading))
        return WORDS;
    if (yk_has_labels(head) && config->family == &yk_gpt2 && !reading->predicts && !labelled &&
        !json_object_get(reading->first, "input_ids"))
        return guess_for_decoder(reading);
    if (yk_has_labels(head))
        return head == YK_ROW_LABELS || labelled ? ROWS : WORDS;
    if (head == YK_MASKED_TOKENS)
        return labelled ? ROWS : MLM;
    if (head == YK_NEXT_TOKENS)
        return guess_for_decoder(reading);
    bool has_target = reading->options->target_column ||
                      yk_record_key_among(reading->first, "target|completion|summary");
    return labelled && !has_target ? ROWS : SEQ2SEQ;
}

static int check_options(const yoke_options *options, int task)
{
    static const struct {
        size_t option;
        unsigned tasks;
    } limited[] = {
        {YK_OPTION_keep_linebreaks, 1 << CLM | 1 << MLM},
        {YK_OPTION_text_column, ~(1U << SFT)},
        {YK_OPTION_text_pair_column, 1 << ROWS},
        {YK_OPTION_do_regression, 1 << ROWS},
        {YK_OPTION_label_column, 1 << ROWS | 1 << WORDS},
        {YK_OPTION_source_column, 1 << SEQ2SEQ | 1 << SFT},
        {YK_OPTION_target_column, 1 << SEQ2SEQ | 1 << SFT},
        {YK_OPTION_source_prefix, 1 << SEQ2SEQ},
        {YK_OPTION_max_source_length, 1 << SEQ2SEQ},
        {YK_OPTION_max_target_length, 1 << SEQ2SEQ},
        {YK_OPTION_predict_with_generate, 1 << SEQ2SEQ},
        {YK_OPTION_mlm_probability, 1 << MLM},
    };
    for (size_t i = 0; i < YK_COUNT(limited); i++)
        if (!(limited[i].tasks >> task & 1) && yk_option_is_changed(options, limited[i].option))
            return yk_fail(YOKE_EINVALID,
                           "--%s does not apply to %s; remove it, or choose another --task",
                           yoke_option_at(NULL, limited[i].option)->name, tasks[task]->name);
    return YOKE_OK;
}

static int choose_length(yk_reading *reading)
{
    const yoke_options *options = reading->options;
    const char *name = NULL;
    int64_t given = 0;
    const struct {
        const char *name;
        int64_t value;
    } limits[] = {{"block_size", options->block_size},
                  {"max_seq_length", options->max_seq_length},
                  {"max_source_length",
                   YK_GIVEN(options, max_source_length) ? options->max_source_length : 0}};
    for (size_t i = 0; i < YK_COUNT(limits); i++) {
        if (name && limits[i].value && limits[i].value != given)
            return yk_fail(YOKE_EINVALID, "--%s and --%s set the same limit; give one", name,
                           limits[i].name);
        name = limits[i].value ? limits[i].name : name;
        given = YK_MAX(given, limits[i].value);
    }
    int32_t most = reading->config ? yoke_config_max_length(reading->config) : INT32_MAX;
    if (given > most)
        return yk_fail(YOKE_EINVALID, "--%s is %lld, and the model takes at most %d tokens", name,
                       (long long)given, most);
    if (reading->task == &yk_mlm && reading->tokenizer)
        most = YK_MIN(most, yk_tokenizer_max_length(reading->tokenizer));
    reading->max_length = given ? (int32_t)given : YK_MIN(most, reading->task->usual_length);
    /* A prompt keeps all that leaves room for one more token. */
    if (reading->predicts && reading->task->head == YK_NEXT_TOKENS)
        reading->max_length = YK_MAX(given ? YK_MIN(reading->max_length, most - 1) : most - 1, 1);
    return YOKE_OK;
}

int yk_choose_task(yk_reading *reading, const char *name)
{
    int task = -1;
    for (size_t i = 0; i < YK_COUNT(tasks); i++)
        if (!strcmp(name, tasks[i]->name))
            task = (int)i;
    if (task < 0)
        task = guess(reading);
    reading->task = tasks[task];
    if (reading->config)
        YK_TRY(yk_config_check_head(reading->config, reading->task->head));
    YK_TRY(check_options(reading->options, task));
    YK_TRY(choose_length(reading));
    const yoke_options *options = reading->options;
    if (task == SFT)
        reading->fields =
            (yk_fields){.text = options->source_column ? options->source_column : "prompt",
                        .label = options->target_column ? options->target_column : "completion",
                        .messages = json_object_get(reading->first, "messages") ? "messages" : NULL,
                        .is_chat = options->chat,
                        .separator = ""};
    return reading->task->prepare(reading);
}
