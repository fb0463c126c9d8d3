/* From a family's last block to the loss. */
#include "objectives/objective.h"

yk_tensor *yk_run_objective(yk_tape *t, const yoke_config *config, const void *model, yk_tensor *x,
                            const yk_batch *batch)
{
    if (config->family->final_norm)
        x = config->family->final_norm(t, model, x);
    return yk_objective_of(config)->loss(t, yk_head_layers_of(model), x, batch);
}

yk_tensor *yk_loss_per_target(yk_tape *t, const yk_head_layers *head, yk_tensor *hidden,
                              const yk_batch *batch)
{
    yk_tensor *features = yk_head_features(t, head, hidden, batch);
    return yk_output_layer(t, features, head->output, head->logit_cap, &batch->targets);
}
