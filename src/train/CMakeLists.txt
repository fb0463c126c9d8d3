yoke_layer(train yk_load yk_predict yk_metrics yk_checkpoint)
