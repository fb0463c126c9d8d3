yoke_layer(parallel yk_models yk_comm yk_runtime)
