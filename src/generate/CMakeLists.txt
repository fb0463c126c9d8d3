yoke_layer(generate yk_data yk_load)
