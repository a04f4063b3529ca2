reprise_add_tests(cache reprise_cache)
# Unlike other tests, the simulation spends much of its time in its own code.
set_source_files_properties(simulation_test.cpp PROPERTIES COMPILE_OPTIONS -O2)
