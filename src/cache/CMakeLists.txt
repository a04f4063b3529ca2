find_package(OpenSSL REQUIRED COMPONENTS Crypto)
find_path(XXHASH_INCLUDE_DIR xxhash.h REQUIRED)
reprise_add_layer(cache PUBLIC reprise_base PRIVATE OpenSSL::Crypto)
target_include_directories(reprise_cache SYSTEM PRIVATE ${XXHASH_INCLUDE_DIR})
