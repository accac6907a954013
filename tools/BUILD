# The developer entry point, and the thin mains of baton, baton-run and baton-opt.
