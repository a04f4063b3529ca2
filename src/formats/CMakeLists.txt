find_package(nlohmann_json REQUIRED)
find_package(CURL REQUIRED)
reprise_add_layer(formats PUBLIC reprise_base nlohmann_json::nlohmann_json PRIVATE CURL::libcurl)
