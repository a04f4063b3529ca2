reprise_add_layer(api PUBLIC reprise_engine PRIVATE reprise_cpu)
