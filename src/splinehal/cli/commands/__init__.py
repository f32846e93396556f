"""The implementation of each command. `cli.app` imports a module only when its command runs."""
