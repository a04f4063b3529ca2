reprise_add_tests(base)
