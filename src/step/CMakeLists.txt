yoke_layer(step yk_data yk_load)
