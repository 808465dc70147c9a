"""Arrays in, arrays out. Time is the first axis wherever there is one."""
