"""Where the rows are kept and solved: in this process, or in shares on a cluster's workers."""
