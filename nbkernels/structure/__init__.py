"""Finding the structure of a Gram matrix, from the kernel's form and the rows. Python only."""
