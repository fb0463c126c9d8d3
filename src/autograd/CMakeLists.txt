yoke_layer(autograd yk_backend yk_parallel)
