"""AnnData that other tools wrote."""
