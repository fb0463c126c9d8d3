yoke_layer(generate yk_data)
