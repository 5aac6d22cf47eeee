"""What people can ask of a running service: where a file is, how it was read, and to take or retry one."""
