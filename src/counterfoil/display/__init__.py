"""A session as people read it, for `counterfoil show` and the inspector. It uses the public API alone."""
