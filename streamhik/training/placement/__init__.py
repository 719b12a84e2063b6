"""Where the rows are kept and solved: in this process, or in shards on a cluster's workers."""
