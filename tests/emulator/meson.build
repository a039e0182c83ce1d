alias_target('emulator', static_dimfuse)
