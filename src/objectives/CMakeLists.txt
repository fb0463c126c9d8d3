yoke_layer(objectives yk_models yk_comm yk_metrics)
