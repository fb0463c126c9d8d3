yoke_layer(checkpoint yk_step)
