yoke_layer(train yk_optim yk_predict yk_metrics yk_checkpoint)
