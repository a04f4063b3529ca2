reprise_add_tests(pipeline reprise_pipeline)
target_sources(pipeline_test PRIVATE ../api/allocation_counter.cpp)
