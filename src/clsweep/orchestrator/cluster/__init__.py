"""All of Ray. A run imports it only in a child process of the driver, and in workers."""
