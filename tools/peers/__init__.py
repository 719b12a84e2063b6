"""The programs that streamhik is measured beside, each tuned on training rows only."""
