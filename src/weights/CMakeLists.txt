yoke_layer(weights yk_models yk_parallel)
