yoke_layer(train yk_predict yk_metrics yk_checkpoint)
