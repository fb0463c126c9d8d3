#include "models/heads.h"

yk_head_layers yk_decoder_head(yk_settings *settings)
{
    yk_head_layers head = yk_bare_head();
    if (settings->head == YK_TOKEN_LABELS)
        head.last_dropout = yk_setting_dropout(
            settings, yk_setting_key(settings, "hidden_dropout", "classifier_dropout"), 0.1);
    return head;
}

yk_tensor *yk_run_head(yk_tape *t, const yk_head_layers *head, yk_tensor *x, const yk_batch *batch)
{
    x = yk_apply_dropout(t, x, head->first_dropout);
    if (head->dense.weight)
        x = yk_activate(t, yk_linear(t, x, head->dense), head->activation);
    if (head->norm.weight)
        x = yk_layernorm(t, x, head->norm, head->eps);
    return yk_output_layer(t, yk_apply_dropout(t, x, head->last_dropout), head->output,
                           &batch->targets);
}
