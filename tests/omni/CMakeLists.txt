reprise_add_tests(omni reprise_api reprise_reference)
target_sources(omni_test PRIVATE ../api/allocation_counter.cpp)
