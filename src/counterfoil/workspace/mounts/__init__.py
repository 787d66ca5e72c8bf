"""Where files are kept: directories, buckets and dicts, behind one contract."""
