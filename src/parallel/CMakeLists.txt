yoke_layer(parallel yk_autograd yk_comm)
