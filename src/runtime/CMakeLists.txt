yoke_layer(runtime yk_weights yk_parallel)
