yoke_layer(evaluate yk_step yk_generate)
