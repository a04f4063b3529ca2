find_package(nlohmann_json REQUIRED)

reprise_add_layer(pipeline PUBLIC reprise_engine nlohmann_json::nlohmann_json)
