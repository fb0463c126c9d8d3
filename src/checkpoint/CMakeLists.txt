yoke_layer(checkpoint yk_hub)
