/* The token that a multilingual model's translations must start with. */
#include "base/printable.h"
#include "models/config.h"
#include "options/options.h"
#include "yoke/tokenizer.h"

/* `name` is a language's code, or any token. */
static int find_token(const yoke_tokenizer *tokenizer, const char *name, int32_t *id)
{
    *id = yoke_tokenizer_id(tokenizer, name, strlen(name));
    if (yoke_tokenizer_has_languages(tokenizer)) {
        /* M2M100's code "de" is also a piece of many words, and its token is "__de__". */
        int32_t language;
        const int status = yoke_tokenizer_language_id(tokenizer, name, &language);
        if (!status)
            *id = language;
        else if (*id < 0)
            return yk_fail(status, "--forced_bos_token: %s", yoke_error_last());
    }
    if (*id < 0)
        return yk_fail(YOKE_EINVALID,
                       "--forced_bos_token: the tokenizer has no token \"%s\"; give one as its "
                       "vocabulary spells it, such as <s>",
                       yk_printable(name).text);
    return YOKE_OK;
}

int yoke_config_force_first_token(yoke_config *config, const yoke_tokenizer *tokenizer,
                                  const yoke_options *options)
{
    options = yk_options_or_defaults(options);
    const char *given = options->forced_bos_token ? "forced_bos_token"
                        : options->target_lang    ? "target_lang"
                        : options->source_lang    ? "source_lang"
                                                  : NULL;
    if (given && !config->shape.encoder_blocks)
        return yk_fail(YOKE_EINVALID, "--%s is for seq2seq; remove it", given);
    int32_t id = -1;
    if (options->forced_bos_token)
        YK_TRY(find_token(tokenizer, options->forced_bos_token, &id));
    else if (options->target_lang && yoke_tokenizer_has_languages(tokenizer))
        YK_TRY(yoke_tokenizer_language_id(tokenizer, options->target_lang, &id));
    config->changes.forces_first_token = id >= 0;
    config->changes.first_token = id;
    return YOKE_OK;
}
