yoke_layer(train yk_evaluate yk_checkpoint)
