reprise_add_layer(models PUBLIC reprise_program PRIVATE reprise_media reprise_text)

# A family need not know the names that the others use.
file(GLOB families families/*.cpp vision/*.cpp)
set_source_files_properties(${families} PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
