yoke_layer(optim yk_weights)
