yoke_layer(runtime yk_weights yk_objectives yk_parallel)
