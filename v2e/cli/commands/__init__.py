"""One module per command, with `add_arguments` and `execute_command`. Its docstring is the command's help.

`v2e --help` imports all of them, so each imports the library inside `execute_command`.
"""
