yoke_layer(load yk_runtime yk_optim)
