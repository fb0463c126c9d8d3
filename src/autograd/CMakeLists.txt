yoke_layer(autograd yk_backend)
