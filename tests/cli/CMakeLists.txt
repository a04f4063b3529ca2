reprise_add_python_tests(cli Cli)
