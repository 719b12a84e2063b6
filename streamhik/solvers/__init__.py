"""From cells to a table: the losses, the methods and the certificate."""
