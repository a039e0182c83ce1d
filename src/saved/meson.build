library_sources += files('save.c')
