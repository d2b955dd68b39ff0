"""All of Ray. It is imported only in a child process of the driver, and in workers."""
